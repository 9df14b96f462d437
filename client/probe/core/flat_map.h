// FlatMap is the hash map on the probe's path for each allocation.
//
// The probe is compiled on the user's machine, where its core can count on the standard library
// alone, and std::unordered_map would call malloc and free once more for each tensor. FlatMap keeps
// its entries in one array that is at most half full, and resolves collisions by linear probing.
//
// A FlatMap is not thread-safe. Adding or removing a key invalidates every pointer to a value.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "client/probe/core/hash.h"
#include "client/probe/core/inlining.h"

namespace rankmem::probe {

// Only the low bits of `Hash` choose a slot, so they must depend on the whole key.
template <typename Key, typename Value, typename Hash = AddressHash>
class FlatMap {
 public:
  size_t size() const { return size_; }

  // Returns null if `key` is absent.
  const Value* Find(const Key& key) const {
    const Slot& slot = slots_[IndexOf(key, TagOf(key))];
    return slot.tag == kEmpty ? nullptr : &slot.value;
  }
  Value* Find(const Key& key) { return const_cast<Value*>(std::as_const(*this).Find(key)); }

  // Begins to load the slot of `key` into the processor's cache.
  void Prefetch(const Key& key) const { __builtin_prefetch(&slots_[TagOf(key) & mask_]); }

  // Adds `key`, and returns its value for the caller to set. Returns null if `key` is present.
  Value* Add(const Key& key) {
    if (size_ > mask_ / 2) Grow();
    const uint32_t tag = TagOf(key);
    Slot& slot = slots_[IndexOf(key, tag)];
    if (slot.tag != kEmpty) return nullptr;
    ++size_;
    slot.key = key;
    slot.tag = tag;
    return &slot.value;
  }

  // Adds `key`, or replaces its value.
  void Set(const Key& key, const Value& value) {
    Value* added = Add(key);
    *(added ? added : Find(key)) = value;
  }

  // Removes `key` and returns its value, if it is present.
  std::optional<Value> Take(const Key& key) {
    size_t hole = IndexOf(key, TagOf(key));
    if (slots_[hole].tag == kEmpty) return std::nullopt;
    const Value value = slots_[hole].value;
    // A search stops at an empty slot, so each later entry whose search passes the hole moves in.
    for (size_t i = (hole + 1) & mask_; slots_[i].tag != kEmpty; i = (i + 1) & mask_) {
      if (((i - slots_[i].tag) & mask_) >= ((i - hole) & mask_))
        slots_[std::exchange(hole, i)] = slots_[i];
    }
    slots_[hole].tag = kEmpty;
    --size_;
    return value;
  }

  // Removes all keys, and keeps the array.
  void Clear() {
    std::ranges::fill(slots_, Slot{});
    size_ = 0;
  }

  // Calls `visit` with each value, in no particular order.
  template <typename Visit>
  void ForEachValue(Visit visit) {
    for (Slot& slot : slots_) {
      if (slot.tag != kEmpty) visit(slot.value);
    }
  }
  // Does the same with each key and its value.
  template <typename Visit>
  void ForEach(Visit visit) const {
    for (const Slot& slot : slots_) {
      if (slot.tag != kEmpty) visit(slot.key, slot.value);
    }
  }

 private:
  static constexpr uint32_t kEmpty = 0;

  struct Slot {
    Key key{};
    Value value{};
    uint32_t tag = kEmpty;  // the low 31 bits of the key's hash, with the top bit set
  };

  static uint32_t TagOf(const Key& key) { return static_cast<uint32_t>(Hash()(key)) | 1U << 31U; }

  // Returns the slot that has `key`, or else the empty slot where it belongs.
  size_t IndexOf(const Key& key, uint32_t tag) const {
    size_t i = tag & mask_;
    while (slots_[i].tag != kEmpty && (slots_[i].tag != tag || slots_[i].key != key))
      i = (i + 1) & mask_;
    return i;
  }

  RANKMEM_RARE void Grow() {
    const std::vector<Slot> old = std::exchange(slots_, std::vector<Slot>(2 * slots_.size()));
    mask_ = slots_.size() - 1;
    for (const Slot& slot : old) {
      if (slot.tag != kEmpty) slots_[IndexOf(slot.key, slot.tag)] = slot;
    }
  }

  size_t mask_ = 15;  // the number of slots, which is a power of two, less one
  std::vector<Slot> slots_ = std::vector<Slot>(mask_ + 1);
  size_t size_ = 0;
};

}  // namespace rankmem::probe
