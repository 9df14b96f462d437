// This check finds tensors that are allocated in step after step, and never freed.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/problems/kept_tensors.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Returns by how much the lower of the last two steps exceeds the lowest of all steps.
uint64_t Gain(std::span<const Point> points, uint64_t Point::* figure) {
  const auto lowest = [&](std::span<const Point> some) {
    return std::ranges::min(some, {}, figure).*figure;
  };
  return lowest(points.last(std::min<size_t>(points.size(), 2))) - lowest(points);
}

// Returns the size that a leak is compared with. A job that trains on GPUs has few tensors on the
// CPU, so a leak there is compared with the whole process.
uint64_t ScaleOf(const Evidence& evidence, const TimeSeries& series) {
  const bool trains_here = &evidence.MainSeriesOf(series.rank) == &series;
  return trains_here ? series.peak_bytes
                     : std::max(series.peak_bytes, series.latest.host_usage().process_bytes());
}

std::optional<v1::Finding> ExamineKeptTensors(Evidence& evidence, const TimeSeries& series,
                                              const Findings& earlier) {
  const GrowingTensors leaked = FindGrowingTensors(evidence, series);
  if (leaked.bytes < Significant(evidence.thresholds().leak(), ScaleOf(evidence, series)) ||
      earlier.BytesExplained("leak", series.rank, leaked.sites) > leaked.bytes / 2) {
    return std::nullopt;
  }
  return DescribeKeptTensors(series, leaked);
}

}  // namespace

v1::Finding DescribeKeptTensors(const TimeSeries& series, const GrowingTensors& leaked) {
  v1::Finding finding = NewFinding("leak", series.rank, series.device, leaked.bytes);
  finding.set_step(leaked.first_step);
  finding.set_bytes_per_step(std::llround(leaked.bytes_per_step));
  SetSites(leaked.sites, finding);
  finding.set_summary(
      fmt::format("Rank {} allocates tensors that it does not free. They have grown by {} per step "
                  "since step {} or earlier.",
                  series.rank, Bytes(finding.bytes_per_step()), leaked.first_step));
  // Keeping an output alone keeps tensors from one site in the model. Keeping it with its autograd
  // graph keeps tensors from many.
  if (leaked.sites_in_model > 1) {
    finding.set_cause("kept_activations");
    finding.set_advice(
        "Run evaluation under torch.no_grad(), and store only the .item() or .detach() of an "
        "output. The tensors come from several places in the model, as they do when a stored "
        "output keeps its autograd graph alive.");
  } else {
    finding.set_cause("kept_tensors");
    finding.set_advice(
        "Find the list, queue or attribute that holds the tensors from the listed lines. Limit its "
        "length, or store a number such as .item() instead. If nothing holds the tensors, look for "
        "a reference cycle.");
  }
  return finding;
}

void FindKeptTensors(Evidence& evidence, Findings& problems) {
  std::vector<Candidate> candidates;
  for (const TimeSeries& series : evidence.all_series()) {
    if (series.steady().empty()) continue;
    const uint64_t bytes = Gain(series.steady(), &Point::end_bytes);
    if (Gain(series.steady(), &Point::end_allocations) > 1 ||
        2 * bytes >= Significant(evidence.thresholds().leak(), ScaleOf(evidence, series))) {
      candidates.push_back({&series, bytes});
    }
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) { return ExamineKeptTensors(evidence, series, problems); },
      problems);
}

}  // namespace rankmem::diagnose
