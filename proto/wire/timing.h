// A v1::Timing holds the times of some events in about one byte each, which is all that a repeating
// step has to send. These functions write and read it. They keep no state, so any thread may call
// them.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::wire {

// A delta of this size or more is among the long ones, and this is the byte that stands for it.
inline constexpr uint8_t kLongDelta = 255;

v1::Timing TimingOf(const v1::EventColumns& columns);

// Returns the time of the last event, or nothing if the timing contradicts itself or leaves the
// range of times. The functions below need a timing for which this returns a time.
std::optional<int64_t> EndOf(const v1::Timing& timing);

// Returns the time at which the first `events` events have all happened.
int64_t TimeAfter(const v1::Timing& timing, size_t events);
std::vector<uint64_t> DeltasOf(const v1::Timing& timing);

}  // namespace rankmem::wire
