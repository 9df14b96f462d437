// A StepSummary has the figures of one step of one rank: for each device, the peak and what it
// consisted of. It is plain data. A RankAnalyzer owns the summary of the step in progress.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/device.h"
#include "aggregator/model/site_table.h"

namespace rankmem {

// A PeakPart adds up the live allocations that have the same site, tensor name, operator and
// category.
struct PeakPart {
  SiteId site = 0;
  SiteId tensor = 0;
  SiteId op = 0;
  Category category = Category::kUnknown;
  uint64_t bytes = 0;
  uint64_t count = 0;

  bool operator==(const PeakPart&) const = default;
};

struct DeviceSummary {
  v1::Step step;
  std::vector<PeakPart> parts;
  size_t events_to_peak = 0;  // counts the events up to the peak, if the step is one chunk
};

// The CPU is always among the devices.
using StepSummary = std::map<Device, DeviceSummary>;

// Returns true for the CPU's summary of an imported step whose file says nothing of the CPU.
inline bool IsPlaceholder(const v1::Step& step) {
  return step.has_provenance() && step.device() == "cpu" && step.peak_bytes() == 0;
}

}  // namespace rankmem
