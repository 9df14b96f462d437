// Largest sorts a list by size and keeps its first few items, for answers that show only the
// largest. It is a pure function, so any thread may call it.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <vector>

namespace rankmem {

// Returns the `count` items with the largest `size`, largest first. Equal ones keep their order.
template <typename Item, typename Size>
std::vector<Item> Largest(std::vector<Item> items, Size size, size_t count = SIZE_MAX) {
  std::ranges::stable_sort(items, std::greater(), size);
  if (items.size() > count) items.erase(items.begin() + count, items.end());
  return items;
}

}  // namespace rankmem
