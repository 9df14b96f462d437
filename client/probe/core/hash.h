#pragma once

#include <c10/util/flat_hash_map.h>

#include <cstddef>
#include <cstdint>

namespace rankmem::probe {

// Folds `value` into `hash` with one wide multiplication, which mixes every bit into every other.
inline uint64_t Mix(uint64_t hash, uint64_t value) {
  const auto product =
      static_cast<__uint128_t>(hash ^ value ^ 0x2545F4914F6CDD1DULL) * 0x9E3779B97F4A7C15ULL;
  return static_cast<uint64_t>(product) ^ static_cast<uint64_t>(product >> 64U);
}

inline uint64_t Mix(uint64_t hash, const void* pointer) {
  return Mix(hash, reinterpret_cast<uintptr_t>(pointer));
}

// For maps by address. They double whenever a few keys collide, which under their default hash
// depends on the distance between the addresses.
struct AddressHash {
  using hash_policy = ska::power_of_two_hash_policy;  // takes the low bits as they are
  size_t operator()(const void* address) const { return Mix(0, address); }
};

}  // namespace rankmem::probe
