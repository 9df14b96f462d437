// This check finds fragmentation in the CUDA caching allocator. The allocator has reserved enough
// memory, and yet it reserves more, empties its cache or fails, because no free block is large
// enough.
#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/failures/causes.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/layouts.h"

namespace rankmem::diagnose {
namespace {

constexpr size_t kMinFragmentedSteps = 2;
constexpr size_t kRequestsShown = 3;

uint64_t UnusedBytes(const Point& point) {
  return point.reserved_bytes - std::min(point.reserved_bytes, point.peak_bytes);
}

// Returns the steps in which the allocator reserved more memory or emptied its cache, although at
// least `ratio` of what it had reserved before was not needed at the peak.
std::vector<Point> FragmentedSteps(const TimeSeries& series, double ratio) {
  const std::span<const Point> points = series.steady();
  const v1::GpuUsage& gpu = series.latest.gpu_usage();
  std::vector<Point> fragmented;
  for (size_t i = 1; i < points.size(); ++i) {
    const Point& before = points[i - 1];
    const Point& point = points[i];
    if (point.step != before.step + 1) continue;  // A step in between may have needed more.
    const uint64_t held_bytes = before.reserved_bytes;
    const bool would_have_fitted =
        held_bytes >= point.peak_bytes + gpu.free_in_pools_bytes() + Significant(ratio, held_bytes);
    // Reserving more memory does no harm on a GPU that is mostly empty.
    const bool grew = gpu.has_capacity_bytes() && point.reserved_bytes > held_bytes &&
                      2 * point.reserved_bytes > gpu.capacity_bytes();
    if (would_have_fitted && (grew || point.allocator_retries > before.allocator_retries))
      fragmented.push_back(point);
  }
  return fragmented;
}

// Returns the sites of the step's largest allocations, which are the hardest to serve from a
// fragmented cache.
std::vector<v1::Site> LargestRequests(Evidence& evidence, const TimeSeries& series, uint64_t step) {
  const std::optional<Chunk> chunk = evidence.LastChunk(series.rank, step);
  if (!chunk) return {};
  std::vector<PeakPart> requests;
  for (const Allocation& a : std::span(chunk->allocations).subspan(chunk->carried)) {
    if (a.device == series.device)
      requests.push_back({a.site, a.tensor, a.op, a.category, a.bytes, 1});
  }
  return query::GroupBySite(Largest(std::move(requests), &PeakPart::bytes, kRequestsShown),
                            evidence.sites());
}

// Returns the sites of the blocks that split the free memory at the rank's latest recorded retry.
std::vector<v1::Site> SplittingSitesAtRetry(Evidence& evidence, const TimeSeries& series) {
  for (const history::RankRecord& row : evidence.ranks()) {
    if (row.description.rank() != series.rank || !row.description.has_layout_step()) continue;
    const std::vector<Chunk> chunks = evidence.Chunks(series.rank, row.description.layout_step());
    if (const auto found = query::FindLayout(chunks, series.device))
      return SplittingSites(chunks[found->chunk], found->layout, evidence.sites());
  }
  return {};
}

v1::Finding DescribeFragmentedSteps(Evidence& evidence, const TimeSeries& series) {
  const std::vector<Point> fragmented =
      FragmentedSteps(series, evidence.thresholds().fragmentation());
  const Point& last = fragmented.back();
  v1::Finding finding = NewFinding("fragmentation", series.rank, series.device, UnusedBytes(last));
  finding.set_step(last.step);
  SetSites(SplittingSitesAtRetry(evidence, series), finding);
  AddSites(LargestRequests(evidence, series, last.step), finding);
  finding.set_summary(
      fmt::format("In {}, the CUDA caching allocator of rank {} reserved more memory or emptied "
                  "its cache, although it had already reserved more than the step needed. In step "
                  "{} it reserved {} for a peak of {} in tensors.",
                  Count(fragmented.size(), "step"), series.rank, last.step,
                  Bytes(last.reserved_bytes), Bytes(last.peak_bytes)));
  finding.set_advice(
      series.latest.gpu_usage().expandable_segments()
          ? "Pad the batches to a few fixed lengths, and use fewer CUDA streams, since each stream "
            "has its own cache. The allocator already uses expandable segments."
          : kAdviceOnExpandableSegments);
  return finding;
}

// Returns the finding that goes with one of `out_of_memory` whose cause is fragmentation.
v1::Finding DescribeFailure(v1::Finding finding) {
  const v1::FailedAllocation failure = finding.failed_allocation();
  finding.set_kind("fragmentation");
  finding.clear_cause();
  finding.clear_failed_allocation();
  const uint64_t active_bytes = std::max(failure.live_bytes(), failure.reading().active_bytes());
  finding.set_bytes(failure.reserved_bytes() - std::min(failure.reserved_bytes(), active_bytes));
  finding.set_summary(
      fmt::format("A request for {} failed, although the CUDA caching allocator had reserved {} "
                  "that no tensor was using.",
                  Bytes(failure.bytes()), Bytes(finding.bytes())));
  return finding;
}

}  // namespace

void FindFragmentation(Evidence& evidence, Findings& problems) {
  // On its way to a failure, an allocator empties its cache whatever the cause is.
  std::set<uint32_t> explained;
  for (const v1::Finding& problem : std::vector(problems.all())) {
    if (problem.kind() != "out_of_memory" || problem.recovered()) continue;
    if (problem.device() != "cpu") explained.insert(problem.ranks().begin(), problem.ranks().end());
    if (problem.cause() == "fragmentation") problems.Add(DescribeFailure(problem));
  }
  std::vector<Candidate> candidates;
  for (const TimeSeries& series : evidence.all_series()) {
    const std::vector<Point> fragmented =
        FragmentedSteps(series, evidence.thresholds().fragmentation());
    if (fragmented.size() >= kMinFragmentedSteps && !explained.contains(series.rank))
      candidates.push_back({&series, UnusedBytes(fragmented.back())});
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) { return DescribeFragmentedSteps(evidence, series); },
      problems);
}

}  // namespace rankmem::diagnose
