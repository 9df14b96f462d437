// This check finds fragmentation in the CUDA caching allocator. The allocator has reserved enough
// memory, and yet it reserves more, empties its cache or fails, because no free block is large
// enough.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/problems/fragmentation.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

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
    const bool would_have_fitted = held_bytes >= point.peak_bytes + Significant(ratio, held_bytes);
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

v1::Finding DescribeFragmentedSteps(Evidence& evidence, const TimeSeries& series) {
  const std::vector<Point> fragmented =
      FragmentedSteps(series, evidence.thresholds().fragmentation());
  const Point& last = fragmented.back();
  v1::Finding finding = NewFinding("fragmentation", series.rank, series.device, UnusedBytes(last));
  finding.set_step(last.step);
  SetSites(LargestRequests(evidence, series, last.step), finding);
  finding.set_summary(
      fmt::format("In {}, the CUDA caching allocator of rank {} reserved more memory or emptied "
                  "its cache, although it had already reserved more than the step needed. In step "
                  "{} it reserved {} for a peak of {} in tensors.",
                  Count(fragmented.size(), "step"), series.rank, last.step,
                  Bytes(last.reserved_bytes), Bytes(last.peak_bytes)));
  finding.set_advice(AdviceOnFragmentation(evidence, series.rank, series.device));
  return finding;
}

v1::Finding DescribeFailure(const Evidence& evidence, uint32_t rank,
                            const v1::FailedAllocation& failure) {
  const Device device = ParseDevices(failure.device()).value_or(DeviceRange{}).first;
  v1::Finding finding =
      NewFinding("fragmentation", rank, device, failure.reserved_bytes() - failure.live_bytes());
  finding.set_step(failure.step());
  v1::Site& site = *finding.add_sites();
  site.set_bytes(failure.bytes());
  site.set_category("failed_request");
  site.set_module(failure.module());
  site.set_file(failure.file());
  site.set_line(failure.line());
  finding.set_summary(
      fmt::format("Rank {} failed to allocate {}, although its CUDA caching allocator had reserved "
                  "{} that no tensor was using.",
                  rank, Bytes(failure.bytes()), Bytes(finding.bytes())));
  finding.set_advice(AdviceOnFragmentation(evidence, rank, device));
  return finding;
}

}  // namespace

bool FailedForFragmentation(const v1::FailedAllocation& failure) {
  if (failure.reserved_bytes() <= failure.live_bytes()) return false;
  // If the device itself had room, a limit on the process has kept the allocator from taking it.
  const uint64_t device_bytes =
      failure.device_free_bytes() < failure.bytes() ? failure.device_free_bytes() : 0;
  return failure.bytes() <= failure.reserved_bytes() - failure.live_bytes() + device_bytes;
}

std::string AdviceOnFragmentation(const Evidence& evidence, uint32_t rank, Device device) {
  const bool expandable = std::ranges::any_of(evidence.all_series(), [&](const TimeSeries& series) {
    return series.rank == rank && series.device == device &&
           series.latest.gpu_usage().expandable_segments();
  });
  if (!expandable) {
    return "Set the environment variable PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which "
           "lets the allocator join free blocks.";
  }
  return "Pad the batches to a few fixed lengths, and use fewer CUDA streams, since each stream "
         "has its own cache. The allocator already uses expandable segments.";
}

void FindFragmentation(Evidence& evidence, Findings& problems) {
  std::vector<uint32_t> failed;
  for (const history::RankRecord& row : evidence.ranks()) {
    const v1::Rank& rank = row.description;
    if (!FailedForFragmentation(rank.failed_allocation())) continue;
    failed.push_back(rank.rank());
    problems.Add(DescribeFailure(evidence, rank.rank(), rank.failed_allocation()));
  }
  std::vector<Candidate> candidates;
  for (const TimeSeries& series : evidence.all_series()) {
    const std::vector<Point> fragmented =
        FragmentedSteps(series, evidence.thresholds().fragmentation());
    if (fragmented.size() >= kMinFragmentedSteps &&
        !std::ranges::binary_search(failed, series.rank))
      candidates.push_back({&series, UnusedBytes(fragmented.back())});
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) { return DescribeFragmentedSteps(evidence, series); },
      problems);
}

}  // namespace rankmem::diagnose
