#include "client/probe/core/event_clock.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <utility>

namespace rankmem::probe {
namespace {

// A machine whose counter makes three ticks in a nanosecond.
class EventClockTest : public testing::Test {
 protected:
  EventClockTest() { WorstErrorOver(2 * EventClock::kCalibrationNs); }

  // With an event every microsecond.
  int64_t WorstErrorOver(int64_t duration_ns) {
    int64_t worst_ns = 0;
    readings = 0;
    for (; duration_ns > 0; duration_ns -= 1000) {
      now_ns += 1000;
      ticks_ += 3000;
      const int64_t time_ns = clock_.At(ticks_, [] {
        ++readings;
        return now_ns;
      });
      EXPECT_GE(time_ns, std::exchange(latest_ns_, time_ns));
      worst_ns = std::max(worst_ns, std::abs(time_ns - now_ns));
    }
    return worst_ns;
  }

  static inline int64_t now_ns = 5'000'000'000;
  static inline int readings = 0;
  uint64_t ticks_ = 123'456'789'000;

 private:
  EventClock clock_;
  int64_t latest_ns_ = 0;
};

TEST_F(EventClockTest, KeepsTimeWithFewReadings) {
  EXPECT_LE(WorstErrorOver(1'000'000), 1);
  EXPECT_NEAR(readings, 1e6 / EventClock::kMaxExtrapolationNs, 3);
}

TEST_F(EventClockTest, ACounterThatJumpsDoesLittleHarmAndOnlyForAWhile) {
  for (const int64_t jump : {-9'000'000'000'000L, -5000L, 40'000L, 9'000'000'000'000L}) {
    ticks_ += jump;
    EXPECT_LE(WorstErrorOver(3 * EventClock::kCalibrationNs), EventClock::kMaxExtrapolationNs)
        << jump;
    EXPECT_LE(WorstErrorOver(1'000'000), 1) << jump;
  }
}

}  // namespace
}  // namespace rankmem::probe
