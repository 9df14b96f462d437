// EventClock gives each event its time, more cheaply than the system clock, which would be a
// quarter of the probe's cost. For half a millisecond after reading the system clock, it estimates
// the time from the processor's tick counter instead. Even if that counter jumps, a time is at most
// that far ahead of the system clock, and is never earlier than the time before it.
//
// The Recorder owns it. Any thread may use it while holding the probe's lock.
#pragma once

#include <algorithm>
#include <cstdint>

#include "client/probe/core/inlining.h"

namespace rankmem::probe {

// Returns the processor's time-stamp counter, or 0 on a processor whose counter is not supported.
inline uint64_t ReadTicks() {
#ifdef __x86_64__
  return __builtin_ia32_rdtsc();
#elif defined(__aarch64__)
  uint64_t ticks = 0;
  __asm__ __volatile__("mrs %0, cntvct_el0" : "=r"(ticks));
  return ticks;
#else
  return 0;
#endif
}

class EventClock {
 public:
  static constexpr int64_t kMaxExtrapolationNs = 500'000;
  static constexpr int64_t kCalibrationNs = 100'000'000;

  // `ticks` is the counter's value now.
  int64_t At(uint64_t ticks, int64_t (*read_ns)()) {
    const double since_ns = static_cast<double>(ticks - last_.ticks) * ns_per_tick_;
    const bool near = since_ns > 0 && since_ns < kMaxExtrapolationNs;
    const int64_t ns =
        near ? last_.ns + static_cast<int64_t>(since_ns) : Calibrate({ticks, read_ns()});
    return latest_ns_ = std::max(latest_ns_, ns);
  }

 private:
  struct Reading {
    uint64_t ticks = 0;
    int64_t ns = 0;
  };

  RANKMEM_RARE int64_t Calibrate(Reading reading) {
    // A counter that has jumped seems absurdly fast, and would hold the time still.
    constexpr double kLeastNsPerTick = 0.1;
    last_ = reading;
    if (reading.ns - calibrated_.ns < kCalibrationNs) return reading.ns;
    const double rate = static_cast<double>(reading.ns - calibrated_.ns) /
                        static_cast<double>(reading.ticks - calibrated_.ticks + 1);
    ns_per_tick_ = calibrated_.ns > 0 && rate > kLeastNsPerTick ? rate : 0;
    calibrated_ = reading;
    return reading.ns;
  }

  Reading last_;
  Reading calibrated_;
  double ns_per_tick_ = 0;  // while it is not known, every time is read
  int64_t latest_ns_ = 0;
};

}  // namespace rankmem::probe
