// Tensors that are made in step after step, and never freed.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/piles.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// What the lowest of the last few steps has above the lowest of all.
uint64_t Gain(std::span<const Point> points, uint64_t Point::* figure) {
  const auto lowest = [&](std::span<const Point> some) {
    return std::ranges::min(some, {}, figure).*figure;
  };
  return lowest(points.last(std::min<size_t>(points.size(), 2))) - lowest(points);
}

// In a job that trains on GPUs, the CPU's few tensors are no measure.
uint64_t ScaleOf(const Evidence& evidence, const Track& track) {
  const bool trains_here = &evidence.MainTrackOf(track.rank) == &track;
  return trains_here ? track.peak_bytes
                     : std::max(track.peak_bytes, track.latest.host_usage().process_bytes());
}

std::optional<v1::Finding> Examine(Evidence& evidence, const Track& track,
                                   const Findings& earlier) {
  Piles piles = FindPiles(evidence, track);
  if (piles.bytes < Significant(evidence.thresholds().leak(), ScaleOf(evidence, track)) ||
      earlier.BytesExplained("leak", track.rank, piles.sites) > piles.bytes / 2) {
    return std::nullopt;
  }
  v1::Finding finding = NewFinding("leak", track.rank, track.device, piles.bytes);
  finding.set_step(piles.first_step);
  finding.set_bytes_per_step(std::llround(piles.bytes_per_step));
  SetSites(std::move(piles.sites), finding);
  finding.set_summary(fmt::format("Tensors pile up: {} more in each step, since step {} or before.",
                                  Bytes(finding.bytes_per_step()), piles.first_step));
  // A result that is kept is one tensor of the model's; its graph is many.
  if (piles.sites_in_model > 1) {
    finding.set_cause("kept_activations");
    finding.set_advice(
        "Something keeps a result, and with it all that its backward pass would need. Evaluate "
        "under torch.no_grad(), and keep only .item() or .detach() of a result.");
  } else {
    finding.set_cause("kept_tensors");
    finding.set_advice(
        "Find the list, queue or attribute that keeps what these lines make. Keep a summary "
        "instead, or bound it. If nothing does, they are in a reference cycle.");
  }
  return finding;
}

}  // namespace

void FindKeptTensors(Evidence& evidence, Findings& problems) {
  std::vector<Suspect> suspects;
  for (const Track& track : evidence.tracks()) {
    if (track.steady().empty()) continue;
    const uint64_t bytes = Gain(track.steady(), &Point::end_bytes);
    if (Gain(track.steady(), &Point::end_allocations) > 1 ||
        2 * bytes >= Significant(evidence.thresholds().leak(), ScaleOf(evidence, track))) {
      suspects.push_back({&track, bytes});
    }
  }
  ExamineLargest(
      std::move(suspects), [&](const Track& track) { return Examine(evidence, track, problems); },
      problems);
}

}  // namespace rankmem::diagnose
