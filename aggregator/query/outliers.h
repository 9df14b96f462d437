// FindOutliers picks the ranks whose peak stands out from those of the other ranks in one step. It
// is a pure function, so any thread may call it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace rankmem {

inline constexpr double kDefaultMinExcessRatio = 0.01;
inline constexpr uint64_t kMinExcessBytes = uint64_t{64} << 10U;

// The numbers are indices into the peaks.
struct Outliers {
  size_t median = 0;            // For an even number of peaks, this is the lower middle one.
  std::vector<size_t> indices;  // highest first
};

// An outlier exceeds the median by `min_excess_ratio` of it, by kMinExcessBytes, and by three times
// the scatter that is usual among the ranks. Two ranks have no usual scatter, so the higher one is
// an outlier whenever the difference matters. Precondition: `peaks` is not empty.
Outliers FindOutliers(std::span<const uint64_t> peaks, double min_excess_ratio);

}  // namespace rankmem
