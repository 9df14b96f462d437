// The catalogue defines every Prometheus metric that rankmem exports, and docs/metrics.md lists
// them. It keeps no state: the Endpoint's threads call Describe for each scrape.
#pragma once

#include <prometheus/metric_family.h>

#include <map>
#include <string>
#include <vector>

#include "aggregator/live/live_runs.h"
#include "service/metrics/own_usage.h"

namespace rankmem::metrics {

struct Limits {
  size_t ranks = 128;       // So many of a run's fullest ranks have series of their own.
  size_t series = 500'000;  // The runs share this limit equally.
};

// Returns the series for one reading of LiveRuns. A figure that is not known has no series.
std::vector<prometheus::MetricFamily> Describe(const std::map<std::string, LiveRuns::RunView>& runs,
                                               const OwnUsage& own, Limits limits);

}  // namespace rankmem::metrics
