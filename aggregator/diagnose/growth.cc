#include "aggregator/diagnose/growth.h"

#include <algorithm>

namespace rankmem::diagnose {
namespace {

constexpr size_t kMinRises = 3;
constexpr double kMaxLastPauseRatio = 1.5;  // the last pause, over the longest earlier one

// Returns the floor at the first step, and at each step in which it rises.
std::vector<Level> FloorsOf(std::span<const Level> levels) {
  std::vector<Level> floors;
  for (size_t i = levels.size(); i-- > 0;) {
    if (floors.empty() || levels[i].value < floors.back().value) floors.push_back(levels[i]);
    floors.back().step = levels[i].step;
  }
  std::ranges::reverse(floors);
  return floors;
}

uint64_t LargestFall(std::span<const Level> levels) {
  uint64_t fall = 0;
  for (size_t i = 1; i < levels.size(); ++i)
    fall = std::max(fall, levels[i - 1].value - std::min(levels[i - 1].value, levels[i].value));
  return fall;
}

// Interpolates the value halfway between the first and the last of `rises`.
double ValueHalfway(std::span<const Level> rises) {
  const double middle = static_cast<double>(rises.front().step + rises.back().step) / 2;
  const auto after = std::ranges::find_if(
      rises, [&](Level rise) { return static_cast<double>(rise.step) > middle; });
  const Level& before = *(after - 1);
  const double share =
      (middle - static_cast<double>(before.step)) / static_cast<double>(after->step - before.step);
  return static_cast<double>(before.value) +
         share * static_cast<double>(after->value - before.value);
}

}  // namespace

std::optional<Growth> FindGrowth(std::span<const Level> levels, GrowthRule rule) {
  const std::vector<Level> floors = FloorsOf(levels);
  if (floors.size() <= kMinRises) return std::nullopt;
  const std::span<const Level> rises = std::span(floors).subspan(1);
  const uint64_t amount = floors.back().value - floors.front().value;
  const auto steps = static_cast<double>(rises.back().step - rises.front().step);

  uint64_t largest_rise = rises[0].value - floors[0].value;
  uint64_t longest_pause = 0;
  for (size_t i = 1; i < rises.size(); ++i) {
    largest_rise = std::max(largest_rise, rises[i].value - rises[i - 1].value);
    longest_pause = std::max(longest_pause, rises[i].step - rises[i - 1].step);
  }
  const auto pause = static_cast<double>(levels.back().step - rises.back().step);
  const double earlier = ValueHalfway(rises) - static_cast<double>(rises.front().value);
  const double later = static_cast<double>(rises.back().value) - ValueHalfway(rises);

  const bool grows = steps >= rule.min_steps && amount > 2 * LargestFall(levels) &&
                     largest_rise <= amount / 2 && later >= rule.min_later_rate * earlier &&
                     pause <= std::max(kMaxLastPauseRatio * static_cast<double>(longest_pause),
                                       rule.max_pause_share * steps);
  if (!grows) return std::nullopt;
  return Growth{rises.front().step, amount, (earlier + later) / steps};
}

}  // namespace rankmem::diagnose
