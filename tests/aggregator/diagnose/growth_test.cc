#include "aggregator/diagnose/growth.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

namespace rankmem::diagnose {
namespace {

template <typename Function>
std::optional<Growth> GrowthOf(Function level_at) {
  std::vector<Level> levels;
  levels.reserve(40);
  for (uint64_t step = 0; step < 40; ++step)
    levels.push_back({step, static_cast<uint64_t>(level_at(step))});
  return FindGrowth(levels, {.min_steps = 8});
}

TEST(GrowthTest, ALineHasItsSlope) {
  const Growth growth = GrowthOf([](uint64_t step) { return 500 + 7 * step; }).value();
  EXPECT_EQ(growth.amount, 7 * 39);
  EXPECT_DOUBLE_EQ(growth.per_step, 7);
}

TEST(GrowthTest, StairsHaveTheirMeanSlope) {
  EXPECT_DOUBLE_EQ(GrowthOf([](uint64_t step) { return step / 10 * 50; }).value().per_step, 5);
}

TEST(GrowthTest, WhatBeginsLateHasThatStep) {
  EXPECT_EQ(GrowthOf([](uint64_t step) { return std::max<uint64_t>(step, 24); }).value().first_step,
            25);
  EXPECT_FALSE(GrowthOf([](uint64_t step) { return std::max<uint64_t>(step, 34); }));
}

TEST(GrowthTest, NoiseOnALineDoesNotHideIt) {
  EXPECT_TRUE(GrowthOf([](uint64_t step) { return 10 * step + step * 7919 % 31; }));
}

TEST(GrowthTest, WhatHasStoppedOrIsSlowingDownIsNone) {
  EXPECT_FALSE(GrowthOf([](uint64_t step) { return std::min<uint64_t>(step, 36); }));
  EXPECT_FALSE(GrowthOf([](uint64_t step) { return 1000 * std::log(step + 1); }));
}

TEST(GrowthTest, WhatIsGivenBackIsNone) {
  EXPECT_FALSE(GrowthOf([](uint64_t step) { return step % 21; }));
}

TEST(GrowthTest, OneLeapIsNone) {
  EXPECT_FALSE(GrowthOf([](uint64_t step) { return step + (step < 30 ? 0 : 1000); }));
}

}  // namespace
}  // namespace rankmem::diagnose
