// This check finds growing host memory that is not in tensors, either in a rank's data loader
// workers or in the rank's own process.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/growth.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Host memory grows in bursts, and workers are idle during an epoch's last steps because they
// prefetch. Long pauses are therefore allowed.
constexpr double kMaxPauseShare = 0.5;

uint64_t MinReportedBytes(const Evidence& evidence, const TimeSeries& series) {
  const uint64_t workers_bytes =
      std::ranges::max(series.steady(), {}, &Point::workers_bytes).workers_bytes;
  return Significant(evidence.thresholds().host_growth(),
                     series.latest.host_usage().process_bytes() + workers_bytes);
}

// Workers that are restarted for each epoch begin small again. This looks at the latest generation
// of workers that has lived long enough to show a trend.
std::optional<Growth> GrowthOfWorkers(const Evidence& evidence, const TimeSeries& series) {
  std::vector<Point> fresh;
  std::ranges::unique_copy(series.steady(), std::back_inserter(fresh), {}, &Point::surveys);
  const std::vector<Level> levels = LevelsOf<Point>(fresh, &Point::workers_bytes);
  const GrowthRule rule{evidence.thresholds().growth_steps(), kMaxPauseShare};
  for (auto end = levels.end(); end != levels.begin();) {
    auto first = end - 1;
    while (first != levels.begin() && (first - 1)->value > 0 &&
           first->value >= (first - 1)->value * 3 / 4)
      --first;
    if (static_cast<double>((end - 1)->step - first->step) > 2 * rule.min_steps ||
        first == levels.begin())
      return FindGrowth({first, end}, rule);
    if (const auto growth = FindGrowth({first, end}, rule)) return growth;
    end = first;
  }
  return std::nullopt;
}

// Returns the line that iterates over a data loader. That line has a site because the loader
// allocates a tensor to draw its workers' seed.
std::vector<v1::Site> LoaderLines(const Evidence& evidence, uint64_t bytes) {
  for (SiteId site = 1; site < evidence.sites().size(); ++site) {
    if (evidence.traits()[site].in_loader)
      return {SiteOfLine(evidence.sites(), site, bytes, "workers")};
  }
  return {};
}

v1::Finding DescribeHostGrowth(const TimeSeries& series, const Growth& growth, const char* where) {
  v1::Finding finding = NewFinding("host_growth", series.rank, kCpu, growth.amount);
  finding.set_step(growth.first_step);
  finding.set_bytes_per_step(std::llround(growth.per_step));
  finding.set_summary(
      fmt::format("The host memory of rank {} has grown by {} per step since step {} or earlier. "
                  "The growth is {}.",
                  series.rank, Bytes(finding.bytes_per_step()), growth.first_step, where));
  return finding;
}

void CheckWorkers(const Evidence& evidence, const TimeSeries& series, Findings& problems) {
  const std::optional<Growth> growth = GrowthOfWorkers(evidence, series);
  if (!growth || growth->amount < MinReportedBytes(evidence, series)) return;
  v1::Finding finding = DescribeHostGrowth(
      series, *growth, "in its data loader workers, or in other processes that it started");
  finding.set_cause("workers");
  SetSites(LoaderLines(evidence, growth->amount), finding);
  finding.set_advice(
      "Store the dataset's list of samples in a NumPy array or a tensor, because a forked worker "
      "copies every Python object that it reads. Limit the size of any cache in the dataset, "
      "because each worker fills its own.");
  problems.Add(std::move(finding));
}

// malloc keeps the pages of freed tensors. If their sizes vary from step to step, the memory that
// it keeps grows for a long time, and looks like a leak.
bool HasVaryingPeaks(const TimeSeries& series) {
  const auto [least, most] = std::ranges::minmax(series.steady(), {}, &Point::peak_bytes);
  return most.peak_bytes - least.peak_bytes > Significant(0.05, least.peak_bytes);
}

void CheckProcess(const Evidence& evidence, const TimeSeries& series, Findings& problems) {
  const auto beside_tensors = [](const Point& point) {
    return point.anonymous_bytes - std::min(point.anonymous_bytes, point.end_bytes);
  };
  const std::optional<Growth> growth =
      FindGrowth(LevelsOf(series.steady(), beside_tensors),
                 {evidence.thresholds().growth_steps(), kMaxPauseShare});
  const uint64_t peaks = HasVaryingPeaks(series) ? 20 : 2;
  if (!growth ||
      growth->amount < 2 * MinReportedBytes(evidence, series) + peaks * series.peak_bytes ||
      problems.Has("leak", series.rank, kCpu))
    return;
  v1::Finding finding =
      DescribeHostGrowth(series, *growth, "in the rank's own process, and not in tensors");
  finding.set_cause("process");
  finding.set_advice(
      "Look for a list or cache of Python or NumPy objects that is never emptied. Python's "
      "tracemalloc or Memray can show the line that allocates them.");
  problems.Add(std::move(finding));
}

}  // namespace

void FindHostGrowth(Evidence& evidence, Findings& problems) {
  for (const TimeSeries& series : evidence.all_series()) {
    if (!series.latest.has_host_usage() || series.steady().empty()) continue;
    CheckWorkers(evidence, series, problems);
    CheckProcess(evidence, series, problems);
  }
}

}  // namespace rankmem::diagnose
