#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/device.h"
#include "aggregator/model/site_table.h"

namespace rankmem {

// Allocations at a peak that differ in nothing but size.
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
  size_t events_to_peak = 0;  // in a step of one chunk
};

// One step of one rank. The CPU is always among its devices.
using StepSummary = std::map<Device, DeviceSummary>;

// True for the CPU's summary of an imported step whose file says nothing of the CPU.
inline bool IsPlaceholder(const v1::Step& step) {
  return step.has_provenance() && step.device() == "cpu" && step.peak_bytes() == 0;
}

}  // namespace rankmem
