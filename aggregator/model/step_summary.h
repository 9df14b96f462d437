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
};

// One step of one rank. The CPU is always among its devices.
using StepSummary = std::map<Device, DeviceSummary>;

}  // namespace rankmem
