// FindGrowth decides whether a figure grows without end, as it does in a leak. It tells such growth
// from warm-up, from a cache that has filled, and from noise. It is a pure function, so any thread
// may call it.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

namespace rankmem::diagnose {

// A Level is the value of the figure in one step.
struct Level {
  uint64_t step = 0;
  uint64_t value = 0;
};

struct Growth {
  uint64_t first_step = 0;  // the step of the first rise that was never given back
  uint64_t amount = 0;
  double per_step = 0;
};

struct GrowthRule {
  double min_steps = 0;         // The growth must have lasted this long.
  double max_pause_share = 0;   // It may end with a pause of this share of its duration.
  double min_later_rate = 0.6;  // as a share of the rate in the first half
};

// Looks at the floor, which at each step is the lowest level from that step on. For example, the
// levels 5, 9, 6, 8 have the floor 5, 6, 6, 8. There is growth if the floor has risen at least
// three times, by more than twice the largest fall of the level, not mostly in one jump, without
// slowing down much, and until about the last step. Precondition: `levels` are in the order of
// their steps.
std::optional<Growth> FindGrowth(std::span<const Level> levels, GrowthRule rule);

template <typename Item, typename Value>
std::vector<Level> LevelsOf(std::span<const Item> items, Value value_of) {
  std::vector<Level> levels;
  levels.reserve(items.size());
  for (const Item& item : items) levels.push_back({item.step, std::invoke(value_of, item)});
  return levels;
}

}  // namespace rankmem::diagnose
