// This check finds tensors in reference cycles, which stay allocated until Python's garbage
// collector runs. They do not grow for ever, but the collector counts objects rather than bytes, so
// it can run too late.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/leaks/causes.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

// A line is reported if the collector frees at least this many steps' worth of its tensors at once.
// A program that calls `gc.collect()` in every step frees one step's worth.
constexpr uint64_t kMinStepsOfGarbage = 3;

const Point& MostCollected(const TimeSeries& series) {
  return *std::ranges::max_element(series.steady(), {}, &Point::collected_bytes);
}

std::optional<v1::Finding> ExamineCycles(Evidence& evidence, const TimeSeries& series) {
  const uint64_t step = MostCollected(series).step;
  const std::optional<Chunk> chunk = evidence.LastChunk(series.rank, step);
  if (!chunk) return std::nullopt;
  std::map<SiteId, uint64_t> made_in_a_step;
  for (const Allocation& a : std::span(chunk->allocations).subspan(chunk->carried)) {
    if (!a.freed || a.collected) ++made_in_a_step[a.site];
  }
  std::vector<PeakPart> garbage = PartsWhere(*chunk, series.device, [&](uint32_t index) {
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
  if (bytes < Significant(evidence.thresholds().leak(), series.peak_bytes)) return std::nullopt;

  v1::Finding finding = NewFinding("leak", series.rank, series.device, bytes);
  finding.set_step(step);
  finding.set_bytes_per_step(bytes_of_a_step);
  finding.set_summary(fmt::format(
      "Rank {} leaves {} of tensors per step in reference cycles, where they stay until Python's "
      "garbage collector runs. In step {} the collector freed {} of them at once.",
      series.rank, Bytes(bytes_of_a_step), step, Bytes(bytes)));
  const GrowingTensors leaked{.parts = garbage, .bytes = bytes, .last_step = step};
  SetCause(
      CauseIsFunctionContext(ReadLeak(evidence, series, leaked)).value_or(CauseIsReferenceCycle()),
      query::GroupBySite(garbage, evidence.sites()), finding);
  return finding;
}

}  // namespace

void FindReferenceCycles(Evidence& evidence, Findings& problems) {
  std::vector<Candidate> candidates;
  for (const TimeSeries& series : evidence.all_series()) {
    const uint64_t bytes = series.steady().empty() ? 0 : MostCollected(series).collected_bytes;
    if (bytes >= Significant(evidence.thresholds().leak(), series.peak_bytes))
      candidates.push_back({&series, bytes});
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) { return ExamineCycles(evidence, series); }, problems);
}

}  // namespace rankmem::diagnose
