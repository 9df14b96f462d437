// Converts between numbers and their bytes, lowest byte first, as recordings and pickles store
// them.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

namespace rankmem::wire {

static_assert(std::endian::native == std::endian::little);

// Precondition: `size` is 8 at most.
inline std::string ToLittleEndian(uint64_t number, size_t size) {
  return {reinterpret_cast<const char*>(&number), size};
}

// `higher_bytes` supplies those that `bytes` is too short for, such as a negative number's 0xFF.
inline uint64_t FromLittleEndian(std::string_view bytes, uint64_t higher_bytes = 0) {
  bytes.copy(reinterpret_cast<char*>(&higher_bytes), sizeof(higher_bytes));
  return higher_bytes;
}

}  // namespace rankmem::wire
