#include "aggregator/query/outliers.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "aggregator/model/largest.h"

namespace rankmem {
namespace {

// An outlier is three standard deviations above the median. The deviation is estimated from the
// median absolute deviation, so that the outliers themselves do not widen it.
constexpr double kDeviationsToStandOut = 3 * 1.4826;

}  // namespace

Outliers FindOutliers(std::span<const uint64_t> peaks, double min_excess_ratio) {
  std::vector<size_t> order(peaks.size());
  std::iota(order.begin(), order.end(), 0);
  order = Largest(std::move(order), [&](size_t i) { return peaks[i]; });
  const uint64_t median = peaks[order[peaks.size() / 2]];

  std::vector<uint64_t> deviations;
  for (const uint64_t peak : peaks)
    deviations.push_back(std::max(peak, median) - std::min(peak, median));
  std::ranges::sort(deviations);
  const double scatter =
      kDeviationsToStandOut * static_cast<double>(deviations[(peaks.size() - 1) / 2]);
  const double threshold = std::max({scatter, min_excess_ratio * static_cast<double>(median),
                                     static_cast<double>(kMinExcessBytes)});

  Outliers outliers;
  outliers.median = std::ranges::find(peaks, median) - peaks.begin();
  for (const size_t i : order) {
    if (peaks[i] <= median || static_cast<double>(peaks[i] - median) < threshold) break;
    outliers.indices.push_back(i);
  }
  return outliers;
}

}  // namespace rankmem
