// Tensors that nothing uses, and that wait for Python's garbage collector. They do not grow for
// ever, but the collector counts objects rather than bytes, and can come too late.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// So many steps' worth of a line's tensors are freed at once. One is what `gc.collect()` in every
// step leaves.
constexpr uint64_t kMinStepsOfGarbage = 3;

const Point& MostCollected(const Track& track) {
  return *std::ranges::max_element(track.steady(), {}, &Point::collected_bytes);
}

std::optional<v1::Finding> ExamineCycles(Evidence& evidence, const Track& track) {
  const uint64_t step = MostCollected(track).step;
  const std::optional<Chunk> chunk = evidence.LastChunk(track.rank, step);
  if (!chunk) return std::nullopt;
  std::map<SiteId, uint64_t> made_in_a_step;
  for (const Allocation& a : std::span(chunk->allocations).subspan(chunk->carried)) {
    if (!a.freed || a.collected) ++made_in_a_step[a.site];
  }
  std::vector<PeakPart> garbage = PartsWhere(*chunk, track.device, [&](uint32_t index) {
    return index < chunk->carried && chunk->allocations[index].collected;
  });
  std::erase_if(garbage, [&](const PeakPart& part) {
    return made_in_a_step[part.site] == 0 ||
           part.count < kMinStepsOfGarbage * made_in_a_step[part.site];
  });
  uint64_t bytes = 0;
  uint64_t bytes_of_a_step = 0;
  for (const PeakPart& part : garbage) {
    bytes += part.bytes;
    bytes_of_a_step += part.bytes / part.count * made_in_a_step[part.site];
  }
  if (bytes < Significant(evidence.thresholds().leak(), track.peak_bytes)) return std::nullopt;

  v1::Finding finding = NewFinding("leak", track.rank, track.device, bytes);
  finding.set_cause("reference_cycle");
  finding.set_step(step);
  finding.set_bytes_per_step(bytes_of_a_step);
  SetSites(query::GroupBySite(garbage, evidence.sites()), finding);
  finding.set_summary(
      fmt::format("Tensors in reference cycles pile up, by {} in each step, until Python's garbage "
                  "collector runs. In step {} it freed {} of them.",
                  Bytes(bytes_of_a_step), step, Bytes(bytes)));
  finding.set_advice(
      "Break the cycle that holds what these lines make, such as an object that refers to itself "
      "or a stored exception. torch.utils.viz._cycles.warn_tensor_cycles() shows it for tensors on "
      "a GPU.");
  return finding;
}

}  // namespace

void FindReferenceCycles(Evidence& evidence, Findings& problems) {
  std::vector<Suspect> suspects;
  for (const Track& track : evidence.tracks()) {
    const uint64_t bytes = track.steady().empty() ? 0 : MostCollected(track).collected_bytes;
    if (bytes >= Significant(evidence.thresholds().leak(), track.peak_bytes))
      suspects.push_back({&track, bytes});
  }
  ExamineLargest(
      std::move(suspects), [&](const Track& track) { return ExamineCycles(evidence, track); }, problems);
}

}  // namespace rankmem::diagnose
