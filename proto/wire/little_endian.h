// These functions convert between numbers and their bytes, lowest byte first, as recordings and
// pickles store them. They are pure, so any thread may call them.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace rankmem::wire {

static_assert(std::endian::native == std::endian::little);

// Returns the lowest `size` bytes of `number`. Precondition: `size` is 8 at most.
inline std::string ToLittleEndian(uint64_t number, size_t size) {
  return {reinterpret_cast<const char*>(&number), size};
}

// If `bytes` has fewer than 8 bytes, the rest come from `higher_bytes`. Pass UINT64_MAX there for a
// negative number.
inline uint64_t FromLittleEndian(std::string_view bytes, uint64_t higher_bytes = 0) {
  bytes.copy(reinterpret_cast<char*>(&higher_bytes), sizeof(higher_bytes));
  return higher_bytes;
}

}  // namespace rankmem::wire
