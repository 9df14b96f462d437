// This check finds a checkpoint that stays in memory after load_state_dict has copied it into the
// model.
//
// A tensor that no operator uses may still be needed. A Triton kernel, a C++ extension, a NumPy
// view, a CUDA graph and a tensor subclass all read memory without an operator, and a tensor may be
// needed only in steps that are not traced. So the check calls memory idle only if traced steps
// show all of this: it was read from a file, it was copied into a module, and no other operator was
// ever given it.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

constexpr int kMinWholeTraces = 2;
// The probe ends a step's trace after this many operators.
constexpr size_t kMaxOperatorsInATrace = 200'000;
// Torch turns a Python number into a tensor before it calls the operator.
constexpr uint64_t kMaxNumberBytes = 16;

bool BeginsOperator(const Event& event) { return event.kind == v1::EVENT_KIND_BEGIN_OPERATOR; }

// A trace that begins late or is cut short has allocations before or after all of its operators.
bool OperatorComesFirst(const Chunk& step, auto&& events) {
  const auto first = std::ranges::find_if(events, [&](const Event& event) {
    return event.is_operator() || (event.kind == v1::EVENT_KIND_ALLOCATE &&
                                   step.allocations[event.subject].bytes > kMaxNumberBytes);
  });
  return first != events.end() && first->is_operator();
}

bool IsTracedToItsEnd(const Chunk& step) {
  return std::cmp_less(std::ranges::count_if(step.events, BeginsOperator), kMaxOperatorsInATrace) &&
         OperatorComesFirst(step, std::views::reverse(step.events));
}

// Every step uses the weights. A trace that does not show that, because they are tensor subclasses
// or a CUDA graph is replayed, would not show the use of other memory either.
bool ShowsTheWeightsInUse(const Chunk& step) {
  std::vector<bool> used(step.allocations.size());
  for (const Event& event : step.events | std::views::filter(&Event::uses))
    used[event.subject] = true;
  uint64_t used_bytes = 0;
  uint64_t unused_bytes = 0;
  for (uint32_t index = 0; index < step.carried; ++index) {
    const Allocation& a = step.allocations[index];
    if (a.category == Category::kParameter) (used[index] ? used_bytes : unused_bytes) += a.bytes;
  }
  return used_bytes > unused_bytes;
}

bool IsWholeTrace(const Chunk& step) {
  return OperatorComesFirst(step, step.events) && IsTracedToItsEnd(step) &&
         ShowsTheWeightsInUse(step);
}

// LoadedTensors lists the allocations that were read from a file and outlive the step, by site and
// oldest first.
using LoadedTensors = std::map<SiteId, std::vector<uint32_t>>;

LoadedTensors FindLoadedTensors(const Chunk& step, const SiteTraitsTable& traits) {
  LoadedTensors loaded;
  for (uint32_t index = 0; index < step.allocations.size(); ++index) {
    const Allocation& a = step.allocations[index];
    if (!a.freed && traits[a.site].reads_file) loaded[a.site].push_back(index);
  }
  return loaded;
}

// Says for each allocation whether the trace follows it from its file to the end of the step, and
// shows that only load_state_dict was given it.
std::vector<bool> FindCopiedOnly(const Chunk& step, const SiteTraitsTable& traits) {
  std::vector<bool> copied(step.allocations.size());
  if (!IsTracedToItsEnd(step)) return copied;
  std::vector<uint32_t> doubtful;
  std::map<uint16_t, SiteId> operators;  // by thread; an operator's operands follow it at once
  for (const Event& event : step.events) {
    if (event.adds() && operators.empty()) doubtful.push_back(event.subject);
    if (BeginsOperator(event)) {
      // A tensor's memory is allocated just before the first operator that loads it.
      if (operators.empty() && traits[event.subject].reads_file) doubtful.clear();
      operators[event.thread] = event.subject;
    }
    if (!event.uses()) continue;
    const SiteTraits& site = traits[operators[event.thread]];
    if (site.loads_state_dict && event.kind == v1::EVENT_KIND_READ) {
      copied[event.subject] = true;
    } else if (!site.reads_file) {
      doubtful.push_back(event.subject);
    }
  }
  for (const uint32_t index : doubtful) copied[index] = false;
  return copied;
}

// Takes the sites that `step` has loaded out of `candidates`, and returns those of their
// allocations that it has only copied.
std::vector<uint32_t> TakeLoadedIn(const Chunk& step, const SiteTraitsTable& traits,
                                   LoadedTensors& candidates) {
  const std::vector<bool> copied = FindCopiedOnly(step, traits);
  std::vector<uint32_t> taken;
  for (const auto& [site, loaded] : FindLoadedTensors(step, traits)) {
    if (loaded.back() < step.carried) continue;
    // Stored allocations have no ids. If none has been freed since, their order identifies them.
    const auto still_live = candidates.extract(site);
    if (!still_live || still_live.mapped().size() != loaded.size()) continue;
    for (size_t i = 0; i < loaded.size(); ++i) {
      if (loaded[i] >= step.carried && copied[loaded[i]]) taken.push_back(still_live.mapped()[i]);
    }
  }
  return taken;
}

// Returns the `candidates` that were only ever copied into a module. They are indices into the
// latest step's allocations. The search goes back through the traced steps to the one that loaded
// them.
std::set<uint32_t> FindIdleTensors(const SavingInput& given, LoadedTensors candidates) {
  const SiteTraitsTable& traits = given.evidence.traits();
  std::vector<uint64_t> numbers = given.evidence.TracedSteps();
  if (numbers.empty() || numbers.back() != 0) numbers.push_back(0);

  std::set<uint32_t> idle_tensors;
  int whole_traces = 0;
  for (const uint64_t number : numbers) {
    if (candidates.empty()) break;
    if (number > given.series.points.back().step) continue;
    const std::vector<Chunk> chunks = given.evidence.Chunks(given.series.rank, number);
    // A step has several chunks if it is very long or has a gap.
    if (chunks.size() != 1) continue;
    const Chunk& step = chunks[0];
    const auto is_compiled = [&](const Allocation& a) { return traits[a.site].compiled; };
    if (std::ranges::any_of(step.allocations, is_compiled)) return {};

    const std::vector<uint32_t> copied = TakeLoadedIn(step, traits, candidates);
    if (whole_traces >= kMinWholeTraces) idle_tensors.insert(copied.begin(), copied.end());
    if (IsWholeTrace(step)) ++whole_traces;
  }
  return idle_tensors;
}

}  // namespace

std::optional<v1::Finding> DropIdleMemory(const SavingInput& given) {
  const Chunk& step = given.latest;
  const SiteTraitsTable& traits = given.evidence.traits();
  // A tensor that a module or an optimizer holds has a category other than kUnknown.
  const auto may_be_idle = [&](uint32_t index) {
    const Allocation& a = step.allocations[index];
    return a.category == Category::kUnknown && !a.used_later && a.unused_traces >= kMinWholeTraces;
  };
  LoadedTensors candidates = FindLoadedTensors(step, traits);
  std::erase_if(candidates,
                [&](const auto& site) { return std::ranges::none_of(site.second, may_be_idle); });
  const std::set<uint32_t> idle_tensors = FindIdleTensors(given, std::move(candidates));
  const auto is_idle = [&](uint32_t index) {
    return idle_tensors.contains(index) && may_be_idle(index);
  };
  std::vector<v1::Site> sites =
      query::GroupBySite(PartsWhere(step, given.series.device, is_idle), given.evidence.sites());
  std::erase_if(sites, [&](const v1::Site& site) {
    return given.problems.BytesExplained("leak", given.series.rank, {site}) > 0;
  });
  if (sites.empty()) return std::nullopt;

  // Idle memory is live at every moment, so deleting it lowers the peak by its whole size.
  uint64_t bytes = 0;
  for (const v1::Site& site : sites) bytes += site.bytes();
  v1::Finding finding = NewFinding("idle_memory", given.series.rank, given.series.device, bytes);
  SetSites(sites, finding);
  finding.set_summary(
      fmt::format("A loaded checkpoint still takes {} after load_state_dict copied it into the "
                  "model. No operator has used these tensors in any traced step since then.",
                  Bytes(bytes)));
  finding.set_advice(
      "Delete the variable that holds the checkpoint after load_state_dict, as in `del "
      "checkpoint`. If the program needs the checkpoint later, load it from its file again.");
  return finding;
}

}  // namespace rankmem::diagnose
