// These are the hash functions on the probe's path for each allocation. They are fast rather than
// strong, keep no state, and may run on any thread.
#pragma once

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

// These hash keys for a FlatMap.
struct AddressHash {
  size_t operator()(const void* address) const { return Mix(0, address); }
};
struct AlreadyMixed {
  size_t operator()(uint64_t hash) const { return hash; }
};

}  // namespace rankmem::probe
