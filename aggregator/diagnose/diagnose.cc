#include "aggregator/diagnose/diagnose.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "aggregator/diagnose/advice/reword.h"
#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/thresholds.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/status_macros.h"

namespace rankmem::diagnose {
namespace {

// Leaks come first, because one may be the cause of a failure.
constexpr std::array kProblemChecks = {
    FindReferenceCycles, FindKeptTensors,   FindKeptGraphs,     FindOutOfMemory,   FindKilled,
    FindHostGrowth,      FindFragmentation, FindForeignDevices, FindRankImbalance, FindSpikes};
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

}  // namespace

absl::StatusOr<v1::DiagnoseResponse> Diagnose(history::Reader& history,
                                              const v1::DiagnoseRequest& request) {
  RANKMEM_ASSIGN_OR_RETURN(v1::Thresholds thresholds, CompleteThresholds(request.thresholds()));
  RANKMEM_ASSIGN_OR_RETURN(query::Selection selection,
                           query::Select(history, query::SelectorOf(request)));
  RANKMEM_ASSIGN_OR_RETURN(SiteTable sites, history.ReadSites(selection.attempt.run));
  v1::DiagnoseResponse response;
  notices::Attach(selection.notices, response);
  Evidence evidence(history, std::move(selection), std::move(sites), std::move(thresholds));

  Findings found;
  for (const auto check : kProblemChecks) check(evidence, found);
  std::vector<v1::Finding> savings = FindSavings(evidence, found);
  std::vector<v1::Finding> problems = found.Take();
  std::ranges::stable_sort(problems, {}, [](const v1::Finding& problem) {
    return std::pair(problem.recovered(), std::ranges::find(kProblemKinds, problem.kind()));
  });
  AddStepsLeft(evidence, problems);
  RewordForFrameworks(evidence, problems);
  RewordForFrameworks(evidence, savings);
  RANKMEM_RETURN_IF_ERROR(evidence.status());

  response.set_run(request.run());
  response.set_attempt(evidence.attempt().number);
  response.set_steps(evidence.steps());
  *response.mutable_thresholds() = evidence.thresholds();
  response.mutable_problems()->Add(problems.begin(), problems.end());
  response.mutable_savings()->Add(savings.begin(), savings.end());
  return response;
}

}  // namespace rankmem::diagnose
