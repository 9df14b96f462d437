// Figures, as people read them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace rankmem {

// Such as `512 B`, `3.5 KiB`, `120.0 MiB` and `7.25 GiB`.
std::string Bytes(uint64_t bytes);
// Such as `12.5%`.
std::string Share(uint64_t part, uint64_t whole);
// Such as `1 rank` and `2 ranks`.
std::string Count(uint64_t count, std::string_view noun);
// Rising numbers with their runs joined, such as `0-3, 7`.
std::string Ranges(std::span<const uint32_t> numbers);

}  // namespace rankmem
