// Writes and reads a v1::Timing.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::wire {

v1::Timing TimingOf(const v1::EventColumns& columns);

// When the last event happens. Nothing if the timing contradicts itself, or leaves the range of
// times. The other functions need one for which there is an answer.
std::optional<int64_t> EndOf(const v1::Timing& timing);

// When the last of the first `events` happens.
int64_t TimeAfter(const v1::Timing& timing, size_t events);
std::vector<uint64_t> DeltasOf(const v1::Timing& timing);

}  // namespace rankmem::wire
