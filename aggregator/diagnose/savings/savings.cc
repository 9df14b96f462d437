#include "aggregator/diagnose/savings/savings.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "aggregator/model/largest.h"

namespace rankmem::diagnose {
namespace {

constexpr std::array kSavingChecks = {ViewGradientsInBuckets, FuseOptimizer,
                                      ShardOptimizerState,    DistributeOptimizer,
                                      CheckpointActivations,  DropIdleMemory};

// Returns the highest recent step, and the latest of equal ones. For a job that died early, the
// warm-up steps count too.
const Point& HighestPoint(const TimeSeries& series) {
  const std::span<const Point> points = series.recent().empty() ? series.points : series.recent();
  return *std::ranges::max_element(std::views::reverse(points), {}, &Point::peak_bytes);
}

// `alike` are the other ranks that have the same peak.
void PredictSavings(Evidence& evidence, const Findings& problems, const TimeSeries& series,
                    const std::vector<uint32_t>& alike, Findings& savings) {
  const Point& point = HighestPoint(series);
  const std::vector<Chunk> highest = evidence.Chunks(series.rank, point.step);
  const std::optional<Chunk> latest = evidence.LastChunk(series.rank, series.points.back().step);
  if (highest.size() != 1 || !latest) return;
  for (const auto check : kSavingChecks) {
    std::optional<v1::Finding> saving = check({evidence, problems, series, highest[0], *latest});
    if (!saving || saving->bytes() < Significant(evidence.thresholds().saving(), point.peak_bytes))
      continue;
    saving->set_step(point.step);
    // The saving may be merged with that of another stage, which has other blocks and sizes.
    if (const PeerGroups& peers = evidence.peers(); peers.all().size() > 1)
      *saving->mutable_summary() += " The figures are those of " + peers.Of(series.rank).name + ".";
    saving->mutable_ranks()->Add(alike.begin(), alike.end());
    savings.Add(*std::move(saving));
  }
}

}  // namespace

std::vector<v1::Finding> FindSavings(Evidence& evidence, const Findings& problems) {
  std::map<uint64_t, std::vector<const TimeSeries*>, std::greater<>> by_peak;
  for (const TimeSeries* series : evidence.main_series()) {
    if (!series->points.empty() && !series->latest.has_provenance())
      by_peak[HighestPoint(*series).peak_bytes].push_back(series);
  }
  Findings savings;
  for (const auto& [peak_bytes, group] : by_peak | std::views::take(kMaxRanksInDetail)) {
    std::vector<uint32_t> alike;
    for (const TimeSeries* series : group | std::views::drop(1)) alike.push_back(series->rank);
    PredictSavings(evidence, problems, *group[0], alike, savings);
  }
  return Largest(savings.Take(), &v1::Finding::bytes);
}

}  // namespace rankmem::diagnose
