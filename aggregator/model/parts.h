// Groups a segment's allocations into the parts that sites are made of.
#pragma once

#include <absl/functional/function_ref.h>

#include <vector>

#include "aggregator/model/segment.h"
#include "aggregator/model/step_summary.h"

namespace rankmem {

// Of the allocations on `device` that `chosen` says yes to, by their index.
std::vector<PeakPart> PartsWhere(const Segment& segment, Device device,
                                 absl::FunctionRef<bool(uint32_t index)> chosen);
// Of those that are live after the first `events`.
std::vector<PeakPart> PartsAfter(const Segment& segment, size_t events, Device device);

}  // namespace rankmem
