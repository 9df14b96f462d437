#pragma once

#include <prometheus/metric_family.h>

#include <map>
#include <string>
#include <vector>

#include "aggregator/ingest/live_board.h"

namespace rankmem::metrics {

// Every metric that rankmem exports, for the runs of one reading of the board. Each is listed in
// docs/metrics.md. A figure that is not known has no series. The runs share `max_series` equally.
std::vector<prometheus::MetricFamily> Describe(
    const std::map<std::string, LiveBoard::RunView>& runs, size_t max_series = 500'000);

}  // namespace rankmem::metrics
