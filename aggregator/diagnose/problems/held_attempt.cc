// This check finds a forward pass that is tried again after a failed allocation, while the failed
// attempt's activations are still alive. Inside an `except` block, the traceback holds them.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

constexpr int kMaxFailuresOfAStep = 8;

struct Retry {
  SiteId first_site = 0;     // of the failed attempt
  SiteId site = 0;           // at which the retry does the same
  std::vector<bool> held{};  // by allocation, at the retry's peak
  uint64_t held_bytes = 0;
  uint64_t peak_bytes = 0;
};

// Marks the activations that the step has made before the event `end`, and not freed.
std::vector<bool> ActivationsBefore(const Chunk& chunk, size_t end, Device device) {
  std::vector<bool> live(chunk.allocations.size());
  for (const Event& event : std::span(chunk.events).first(end)) {
    if (!event.adds() && !event.frees()) continue;
    const Allocation& allocation = chunk.allocations[event.subject];
    live[event.subject] =
        event.adds() && allocation.device == device && allocation.category == Category::kActivation;
  }
  return live;
}

// Returns whether two stacks end in the same module and instruction, whoever has called them.
bool IsSameWork(const SiteTable& sites, SiteId a, SiteId b) {
  return sites[a].file == sites[b].file && sites[a].line == sites[b].line &&
         sites[a].name == sites[b].name && Locate(sites, a).module == Locate(sites, b).module;
}

std::vector<bool> LiveAtBoth(const std::vector<bool>& earlier, std::vector<bool> later) {
  for (size_t i = 0; i < later.size(); ++i) later[i] = later[i] && earlier[i];
  return later;
}

// Adds up how much of the held memory is freed between two requests of a backward pass.
struct FreesInBackward {
  void NoteRequest(bool in_backward, uint64_t held_bytes) {
    if (in_backward && held_before > 0) bytes += held_before - held_bytes;
    held_before = in_backward ? held_bytes : 0;
  }

  uint64_t bytes = 0;
  uint64_t held_before = 0;  // at the latest request, if that was one of backward
};

// Follows the rest of the step. Returns nothing if a backward pass frees what was live at the
// failure, since that shows that it was still needed.
std::optional<Retry> FindRetry(const Chunk& chunk, size_t failure, Device device,
                               const SiteTraitsTable& traits) {
  std::vector<bool> held = ActivationsBefore(chunk, failure, device);
  const auto oldest = std::ranges::find(held, true);
  if (oldest == held.end()) return std::nullopt;
  Retry retry{chunk.allocations[oldest - held.begin()].site};
  uint64_t bytes = BreakdownOf(PartsAfter(chunk, failure, device)).total();
  uint64_t held_bytes =
      BreakdownOf(PartsWhere(chunk, device, [&](uint32_t i) -> bool { return held[i]; })).total();
  FreesInBackward frees;
  size_t peak = 0;
  for (size_t i = failure + 1; i < chunk.events.size(); ++i) {
    const Event& event = chunk.events[i];
    SiteId site = event.subject;  // The retry's very first request may fail too.
    if (event.adds() || event.frees()) {
      const Allocation& allocation = chunk.allocations[event.subject];
      if (allocation.device != device) continue;
      bytes += event.adds() ? allocation.bytes : -allocation.bytes;
      if (held[event.subject]) held_bytes -= allocation.bytes;
      site = allocation.site;
    }
    if (!event.adds() && event.kind != v1::EVENT_KIND_FAIL) continue;
    const bool in_backward = traits[site].in_backward;
    frees.NoteRequest(in_backward, held_bytes);
    if (retry.site == 0 && !in_backward && IsSameWork(traits.sites(), site, retry.first_site))
      retry.site = site;
    if (retry.site == 0 || held_bytes == 0 || bytes <= retry.peak_bytes) continue;
    retry.peak_bytes = bytes;
    retry.held_bytes = held_bytes;
    peak = i;
  }
  if (retry.site == 0 || frees.bytes > retry.held_bytes / 4) return std::nullopt;
  retry.held = LiveAtBoth(held, ActivationsBefore(chunk, peak, device));
  return retry;
}

// Returns the outermost frame in which the retry's stack differs from the attempt's, or 0.
SiteId CallOfRetry(const SiteTable& sites, SiteId attempt, SiteId retry) {
  SiteId call = 0;
  while (attempt != retry) {
    if (retry > attempt) {
      call = std::exchange(retry, sites[retry].parent);
    } else {
      attempt = sites[attempt].parent;
    }
  }
  return call;
}

v1::Finding DescribeRetry(const Evidence& evidence, const TimeSeries& series, const Chunk& chunk,
                          const Retry& retry) {
  const SiteTable& sites = evidence.sites();
  v1::Finding finding = NewFinding("spike", series.rank, series.device, retry.held_bytes);
  finding.set_cause("held_attempt");
  finding.set_step(chunk.step);
  if (const SiteId call = CallOfRetry(sites, retry.first_site, retry.site); call != 0)
    SetSites({SiteOfLine(sites, call, 0, "retry")}, finding);
  const auto is_held = [&](uint32_t index) -> bool { return retry.held[index]; };
  AddSites(query::GroupBySite(PartsWhere(chunk, series.device, is_held), sites), finding);
  finding.set_summary(fmt::format(
      "After a failed allocation in step {}, rank {} ran its model again while {} of the failed "
      "attempt's activations were still alive. The second attempt therefore reached {}.",
      chunk.step, series.rank, Bytes(retry.held_bytes), Bytes(retry.peak_bytes)));
  finding.set_advice(
      "Retry after the `except` block, and only set a flag inside it: until the block ends, the "
      "exception's traceback holds the failed attempt's tensors. Do not store the exception, and "
      "delete the attempt's outputs and loss before the retry.");
  return finding;
}

// torch catches some failures itself, as when cuDNN goes on to a plan with a smaller workspace.
bool IsRetriedByItsCall(const Chunk& chunk, size_t failure) {
  const auto later = std::span(chunk.events).subspan(failure);
  const auto next = std::ranges::find_if(later, &Event::adds);
  return next != later.end() && chunk.allocations[next->subject].site == later[0].subject;
}

std::optional<v1::Finding> ExamineFailures(Evidence& evidence, const TimeSeries& series,
                                           uint64_t step) {
  const std::optional<Chunk> chunk = evidence.LastChunk(series.rank, step);
  int failures = 0;
  for (size_t i = 0; chunk && i < chunk->events.size() && failures < kMaxFailuresOfAStep; ++i) {
    if (chunk->events[i].kind != v1::EVENT_KIND_FAIL) continue;
    ++failures;
    if (IsRetriedByItsCall(*chunk, i)) continue;
    const std::optional<Retry> retry = FindRetry(*chunk, i, series.device, evidence.traits());
    if (retry && retry->held_bytes >= Significant(evidence.thresholds().spike(),
                                                  retry->peak_bytes - retry->held_bytes))
      return DescribeRetry(evidence, series, *chunk, *retry);
  }
  return std::nullopt;
}

}  // namespace

void FindHeldAttempts(Evidence& evidence, Findings& problems) {
  std::map<uint32_t, uint64_t> failed_steps;
  for (const history::RankRecord& row : evidence.ranks()) {
    if (row.description.has_failed_allocation())
      failed_steps[row.description.rank()] = row.description.failed_allocation().step();
  }
  std::vector<Candidate> candidates;
  for (const TimeSeries* series : evidence.main_series()) {
    if (failed_steps.contains(series->rank) && !series->latest.has_provenance())
      candidates.push_back({series, series->peak_bytes});
  }
  ExamineLargest(
      std::move(candidates),
      [&](const TimeSeries& series) {
        return ExamineFailures(evidence, series, failed_steps[series.rank]);
      },
      problems);
}

}  // namespace rankmem::diagnose
