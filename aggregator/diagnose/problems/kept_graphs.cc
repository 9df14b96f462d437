// This check finds autograd graphs that outlive their backward pass, as they do after
// `total += loss`. Such graphs hold hardly any tensors, but their nodes fill the host's memory.
#include <fmt/format.h>

#include <cmath>
#include <set>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/growing_tensors.h"
#include "aggregator/diagnose/growth.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Nodes do not pass through torch's allocators, so this size is an average. docs/diagnose.md says
// how it was measured.
constexpr uint64_t kBytesPerNode = 512;

std::optional<Growth> GrowthOfGraphs(const Evidence& evidence, const TimeSeries& series) {
  return FindGrowth(LevelsOf(series.steady(), &Point::graph_nodes),
                    {evidence.thresholds().growth_steps()});
}

// Returns the lines that add to an earlier step's graph, as seen in the latest traced step.
std::vector<v1::Site> LinesThatExtendGraphs(Evidence& evidence, const TimeSeries& series,
                                            uint64_t bytes) {
  const std::optional<uint64_t> step = evidence.LastTracedStep(series.rank);
  const std::optional<Chunk> chunk = step ? evidence.LastChunk(series.rank, *step) : std::nullopt;
  if (!chunk) return {};
  std::set<SiteId> operators;
  for (const Event& event : chunk->events) {
    if (event.kind == v1::EVENT_KIND_EXTEND_GRAPH) operators.insert(event.subject);
  }
  std::vector<v1::Site> lines;
  lines.reserve(operators.size());
  for (const SiteId site : operators)
    lines.push_back(SiteOfLine(evidence.sites(), site, bytes / operators.size(), "autograd_graph"));
  return lines;
}

std::optional<v1::Finding> ExamineGraphs(Evidence& evidence, const TimeSeries& series) {
  const std::optional<Growth> growth = GrowthOfGraphs(evidence, series);
  if (!growth) return std::nullopt;
  v1::Finding finding = NewFinding("leak", series.rank, kCpu, growth->amount * kBytesPerNode);
  finding.set_cause("kept_graphs");
  finding.set_step(growth->first_step);
  finding.set_bytes_per_step(std::llround(growth->per_step * kBytesPerNode));
  const std::vector<v1::Site> lines = LinesThatExtendGraphs(evidence, series, finding.bytes());
  SetSites(lines.empty() ? FindGrowingTensors(evidence, evidence.MainSeriesOf(series.rank)).sites
                         : lines,
           finding);
  finding.set_summary(
      fmt::format("Rank {} keeps autograd graphs alive after their backward pass. The graphs grow "
                  "by {:.0f} nodes per step, which is roughly {} of host memory.",
                  series.rank, growth->per_step, Bytes(finding.bytes_per_step())));
  finding.set_advice(
      "Look for a loss or another result that is kept from step to step, as in `total += loss`. "
      "Keep loss.item() or loss.detach() instead.");
  return finding;
}

}  // namespace

void FindKeptGraphs(Evidence& evidence, Findings& problems) {
  std::vector<Candidate> candidates;
  for (const TimeSeries& series : evidence.all_series()) {
    if (const std::optional<Growth> growth = GrowthOfGraphs(evidence, series))
      candidates.push_back({&series, growth->amount});
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) { return ExamineGraphs(evidence, series); }, problems);
}

}  // namespace rankmem::diagnose
