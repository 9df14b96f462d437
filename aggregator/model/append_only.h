// An AppendOnly is a list whose items never change once they are in it. One thread at a time may
// append, while any number of others read the items that they know of, without a lock.
//
// When the list outgrows its memory it copies itself, and keeps the old copy for the readers that
// are still there. That doubles its size at most.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <span>
#include <vector>

namespace rankmem {

template <typename Item>
class AppendOnly {
 public:
  explicit AppendOnly(const Item& first) { push_back(first); }
  AppendOnly(AppendOnly&&) noexcept = default;
  AppendOnly& operator=(AppendOnly&&) noexcept = default;

  void push_back(const Item& item) {
    if (copies_.empty() || size_ == copies_.back().capacity()) {
      std::vector<Item> larger;
      larger.reserve(std::max<size_t>(2 * size_, 64));
      larger.assign(items_, items_ + size_);
      std::atomic_ref(items_).store(copies_.emplace_back(std::move(larger)).data(),
                                    std::memory_order_release);
    }
    copies_.back().push_back(item);
    std::atomic_ref(size_).store(size_ + 1, std::memory_order_release);
  }

  const Item& operator[](size_t index) const {
    return std::atomic_ref(items_).load(std::memory_order_acquire)[index];
  }
  // Returns the items that are there now. A loop reads them faster from this.
  std::span<const Item> view() const {
    const size_t count = size();  // first, so that the copy that is read has that many
    return {&(*this)[0], count};
  }
  size_t size() const { return std::atomic_ref(size_).load(std::memory_order_acquire); }

 private:
  std::vector<std::vector<Item>> copies_;
  // These are not of atomic types, which could not be moved.
  mutable const Item* items_ = nullptr;
  mutable size_t size_ = 0;
};

}  // namespace rankmem
