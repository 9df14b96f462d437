// These functions format sizes and counts for people to read, so that all outputs write them alike.
// They keep no state, so any thread may call them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rankmem {

// Returns text such as `512 B`, `3.5 KiB`, `120.0 MiB` or `7.25 GiB`.
std::string Bytes(uint64_t bytes);
// Returns text such as `12.5%`, or `-` if `whole` is 0.
std::string Share(uint64_t part, uint64_t whole);
// Returns text such as `1 rank` or `2 ranks`.
std::string Count(uint64_t count, std::string_view noun);
// Returns text such as `0-3, 7`. Precondition: the numbers are in ascending order.
std::string Ranges(std::span<const uint32_t> numbers);

}  // namespace rankmem
