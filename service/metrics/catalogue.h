#pragma once

#include <prometheus/metric_family.h>

#include <map>
#include <string>
#include <vector>

#include "aggregator/live/live_runs.h"
#include "service/metrics/own_usage.h"

namespace rankmem::metrics {

struct Limits {
  size_t ranks = 128;       // of a run that has more, only so many of the fullest have series
  size_t series = 500'000;  // which the runs share equally
};

// Every metric that rankmem exports, for the runs of one reading of LiveRuns. Each is listed in
// docs/metrics.md. A figure that is not known has no series.
std::vector<prometheus::MetricFamily> Describe(const std::map<std::string, LiveRuns::RunView>& runs,
                                               const OwnUsage& own, Limits limits);

}  // namespace rankmem::metrics
