// Host memory that is no tensor, and grows: in the loader's workers, or in the rank itself.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/growth.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Host memory grows by fits, and workers run ahead of an epoch's last steps.
constexpr double kPatience = 0.5;

uint64_t EnoughFor(const Evidence& evidence, const Track& track) {
  const uint64_t workers_bytes =
      std::ranges::max(track.steady(), {}, &Point::workers_bytes).workers_bytes;
  return Significant(evidence.thresholds().host_growth(),
                     track.latest.host_usage().process_bytes() + workers_bytes);
}

// Workers that are started anew for each epoch begin small again. Of their lives, the latest counts
// that is long enough to tell.
std::optional<Growth> GrowthOfWorkers(const Evidence& evidence, const Track& track) {
  std::vector<Point> fresh;
  std::ranges::unique_copy(track.steady(), std::back_inserter(fresh), {}, &Point::surveys);
  const std::vector<Level> levels = LevelsOf<Point>(fresh, &Point::workers_bytes);
  const GrowthRule rule{evidence.thresholds().growth_steps(), kPatience};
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

// The line that iterates over a loader, which draws its workers' seed from a tensor.
std::vector<v1::Site> LoaderLines(const Evidence& evidence, uint64_t bytes) {
  for (SiteId site = 1; site < evidence.sites().size(); ++site) {
    if (evidence.traits()[site].in_loader)
      return {SiteOfLine(evidence.sites(), site, bytes, "workers")};
  }
  return {};
}

v1::Finding Describe(const Track& track, const Growth& growth, const char* who) {
  v1::Finding finding = NewFinding("host_growth", track.rank, kCpu, growth.amount);
  finding.set_step(growth.first_step);
  finding.set_bytes_per_step(std::llround(growth.per_step));
  finding.set_summary(fmt::format("{} by {} in each step, since step {} or before.", who,
                                  Bytes(finding.bytes_per_step()), growth.first_step));
  return finding;
}

void CheckWorkers(const Evidence& evidence, const Track& track, Findings& problems) {
  const std::optional<Growth> growth = GrowthOfWorkers(evidence, track);
  if (!growth || growth->amount < EnoughFor(evidence, track)) return;
  v1::Finding finding =
      Describe(track, *growth, "Its loader workers, or other processes that it has started, grow");
  finding.set_cause("workers");
  SetSites(LoaderLines(evidence, growth->amount), finding);
  finding.set_advice(
      "Keep the dataset's index in a NumPy array or a tensor: a worker copies each Python object "
      "that it reads. Bound any cache in the dataset, since each worker has its own.");
  problems.Add(std::move(finding));
}

// malloc keeps the pages of freed tensors, and where their sizes vary it keeps ever more for long.
bool HasRestlessTensors(const Track& track) {
  const auto [least, most] = std::ranges::minmax(track.steady(), {}, &Point::peak_bytes);
  return most.peak_bytes - least.peak_bytes > Significant(0.05, least.peak_bytes);
}

void CheckProcess(const Evidence& evidence, const Track& track, Findings& problems) {
  const auto beside_tensors = [](const Point& point) {
    return point.anonymous_bytes - std::min(point.anonymous_bytes, point.end_bytes);
  };
  const std::optional<Growth> growth = FindGrowth(
      LevelsOf(track.steady(), beside_tensors), {evidence.thresholds().growth_steps(), kPatience});
  const uint64_t peaks = HasRestlessTensors(track) ? 20 : 2;
  if (!growth || growth->amount < 2 * EnoughFor(evidence, track) + peaks * track.peak_bytes ||
      problems.Has("leak", track.rank, kCpu))
    return;
  v1::Finding finding = Describe(track, *growth, "Memory of the process that is no tensor grows");
  finding.set_cause("process");
  finding.set_advice(
      "Look for a list or cache of Python or NumPy objects that is never emptied; tracemalloc or "
      "Memray names the line.");
  problems.Add(std::move(finding));
}

}  // namespace

void FindHostGrowth(Evidence& evidence, Findings& problems) {
  for (const Track& track : evidence.tracks()) {
    if (!track.latest.has_host_usage() || track.steady().empty()) continue;
    CheckWorkers(evidence, track, problems);
    CheckProcess(evidence, track, problems);
  }
}

}  // namespace rankmem::diagnose
