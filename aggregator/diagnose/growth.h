// Tells growth without end from warm-up, from a cache that fills, and from noise.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace rankmem::diagnose {

struct Level {
  uint64_t step = 0;
  uint64_t value = 0;
};

struct Growth {
  uint64_t first_step = 0;  // in which it first rose for good
  uint64_t amount = 0;
  double per_step = 0;
};

struct GrowthRule {
  double min_steps = 0;
  double patience = 0;  // the share of its time for which it may have paused of late
};

// Goes by the floor: at each step, the lowest that the level ever is from there on. That must have
// risen at least three times, by more than twice any fall of the level, in no one leap, without
// slowing down much, and up to about the last step. `levels` are in the order of their steps.
std::optional<Growth> FindGrowth(std::span<const Level> levels, GrowthRule rule);

template <typename Item, typename Value>
std::vector<Level> LevelsOf(std::span<const Item> items, Value value_of) {
  std::vector<Level> levels;
  levels.reserve(items.size());
  for (const Item& item : items) levels.push_back({item.step, std::invoke(value_of, item)});
  return levels;
}

}  // namespace rankmem::diagnose
