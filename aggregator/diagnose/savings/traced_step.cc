#include "aggregator/diagnose/savings/traced_step.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdlib>
#include <ranges>
#include <tuple>

#include "aggregator/query/shapes.h"

namespace rankmem::diagnose {
namespace {

constexpr size_t kMaxTracesRead = 4;
// The probe ends a step's trace after this many operators.
constexpr size_t kMaxOperatorsInATrace = 200'000;
// Torch turns a Python number into a tensor before it calls the operator.
constexpr uint64_t kMaxNumberBytes = 16;

// A trace that begins late or is cut short has allocations before or after all of its operators.
bool OperatorComesFirst(const Chunk& step, auto&& events) {
  const auto first = std::ranges::find_if(events, [&](const Event& event) {
    return event.is_operator() || (event.kind == v1::EVENT_KIND_ALLOCATE &&
                                   step.allocations[event.subject].bytes > kMaxNumberBytes);
  });
  return first != events.end() && first->is_operator();
}

bool IsCalledBelow(const SiteTable& sites, SiteId site, SiteId caller) {
  if (site <= caller) return false;
  while (site > caller) site = sites[site].parent;
  return site == caller;
}

void PutBefore(std::span<const TracedCall> inner, TracedCall& outer) {
  if (inner.empty()) return;
  for (const auto list : {&OperatorCall::reads, &OperatorCall::writes, &OperatorCall::makes}) {
    OperatorCall::List all;
    for (const TracedCall& call : inner)
      all.insert(all.end(), (call.*list).begin(), (call.*list).end());
    all.insert(all.end(), (outer.*list).begin(), (outer.*list).end());
    outer.*list = std::move(all);
  }
}

}  // namespace

bool IsTracedFromItsStart(const Chunk& step) { return OperatorComesFirst(step, step.events); }

bool IsTracedToItsEnd(const Chunk& step) {
  const auto operators =
      std::ranges::count(step.events, v1::EVENT_KIND_BEGIN_OPERATOR, &Event::kind);
  return std::cmp_less(operators, kMaxOperatorsInATrace) &&
         OperatorComesFirst(step, std::views::reverse(step.events));
}

TracedStep::TracedStep(Chunk chunk, const SiteTraitsTable& traits)
    : sites_(&traits.sites()),
      chunk_(std::move(chunk)),
      microbatches_(MicrobatchesOf(chunk_, traits)),
      makers_(size()),
      users_(size()),
      is_weight_(size()),
      first_traced_(size()) {
  uint32_t next = chunk_.carried;
  for (const Event& event : chunk_.events) {
    if (event.adds()) next = event.subject + 1;
    if (!event.is_operator()) continue;
    first_traced_ = std::min(first_traced_, next);
    end_traced_ = next;
  }
  if (IsTracedFromItsStart(chunk_)) first_traced_ = chunk_.carried;
  if (IsTracedToItsEnd(chunk_)) end_traced_ = size();

  FindCalls(traits);
  for (uint32_t index = 0; index < size(); ++index)
    is_weight_[index] = (*this)[index].category == Category::kParameter;
  for (uint32_t position = 0; position < calls_.size(); ++position) {
    const TracedCall& call = calls_[position];
    for (const uint32_t index : call.makes) makers_[index] = position;
    for (const uint32_t index : call.reads) users_[index].push_back(position);
    if (!traits[call.site].in_optimizer) FindWeightCopies(call);
  }
}

void TracedStep::FindCalls(const SiteTraitsTable& traits) {
  const SiteTable& sites = traits.sites();
  uint32_t next = first_traced_;
  for (OperatorCall& found : FindOperatorCalls(chunk_, sites)) {
    const Frame& frame = sites[found.site];
    TracedCall call{std::move(found), frame.name, frame.parent, frame.column == 1};
    // The calls are in the order in which they ended, so inner ones come just before the outer.
    auto inner = calls_.end();
    while (inner != calls_.begin() && call.is_custom() && !traits[call.site].in_backward &&
           !traits[(inner - 1)->site].in_backward &&
           IsCalledBelow(sites, (inner - 1)->caller, call.caller))
      --inner;
    PutBefore({inner, calls_.end()}, call);
    calls_.erase(inner, calls_.end());
    for (const uint32_t index : call.makes) {
      next = std::max(next, index + 1);
      if ((*this)[index].category != Category::kTemporary) call.result = index;
    }
    call.next_allocation = next;
    calls_.push_back(std::move(call));
  }
}

void TracedStep::FindWeightCopies(const TracedCall& call) {
  if (call.reads.empty() || !call.result) return;
  if (std::ranges::all_of(call.reads, [&](uint32_t index) { return IsWeight(index); })) {
    for (const uint32_t index : call.makes) is_weight_[index] = true;
    return;
  }
  // Autocast makes its copies of half the size within the operator, before the result.
  for (const uint32_t weight : call.reads) {
    if (!IsWeight(weight)) continue;
    const auto* const copy = std::ranges::find_if(call.makes, [&](uint32_t index) {
      return index < call.result && !IsWeight(index) &&
             2 * (*this)[index].bytes == (*this)[weight].bytes;
    });
    if (copy != call.makes.end()) is_weight_[*copy] = true;
  }
}

bool TracedStep::Covers(const Microbatch& microbatch) const {
  return first_traced_ <= microbatch.first && microbatch.end <= end_traced_;
}

v1::Tensor TracedStep::TensorOf(uint32_t index) const {
  v1::Tensor tensor;
  query::SetShape({(*this)[index].shape}, *sites_, tensor);
  return tensor;
}

const TracedCall* TracedStep::MakerOf(uint32_t index) const {
  const std::optional<uint32_t> position = makers_[index];
  return position ? &calls_[*position] : nullptr;
}

std::vector<std::pair<uint32_t, uint32_t>> TracedStep::Match(const WhatIf& step) const {
  struct Peers {
    std::vector<uint32_t> indices;
    size_t matched = 0;
  };
  // cuBLAS's workspace, whose category is unknown, is allocated in one step only.
  const auto key_of = [](const Chunk& chunk, uint32_t index) {
    const Allocation& a = chunk.allocations[index];
    return std::tuple(a.site, a.device, index < chunk.carried, a.category == Category::kTemporary,
                      a.category == Category::kUnknown);
  };
  // A microbatch that the trace covers only in part could not stand for the others.
  uint32_t end = end_traced_;
  for (const Microbatch& microbatch : microbatches_) {
    if (microbatch.end > end_traced_) end = std::min(end, microbatch.first);
  }
  absl::flat_hash_map<decltype(key_of(chunk_, 0)), Peers> by_key;
  for (uint32_t index = 0; index < end; ++index)
    by_key[key_of(chunk_, index)].indices.push_back(index);

  std::vector<std::pair<uint32_t, uint32_t>> pairs;
  for (const uint32_t index : step.Where([](const Allocation&) { return true; })) {
    const auto found = by_key.find(key_of(step.chunk(), index));
    if (found == by_key.end()) continue;
    auto& [indices, matched] = found->second;
    pairs.emplace_back(index, indices[matched++ % indices.size()]);
  }
  return pairs;
}

std::vector<uint32_t> TracedStep::Affected(const std::vector<Fate>& fates,
                                           const WhatIf& step) const {
  std::vector<uint32_t> affected;
  for (const auto& [index, counterpart] : Match(step)) {
    if (fates[counterpart].changes()) affected.push_back(index);
  }
  return affected;
}

void TracedStep::Apply(const std::vector<Fate>& fates, WhatIf& step) const {
  for (const auto& [index, counterpart] : Match(step)) {
    const Fate& fate = fates[counterpart];
    WhatIf::Life life = step.LifeOf(index);
    if (fate.added_bytes > 0) step.Add(fate.added_bytes, {life.first, life.first + 1});
    if (!fate.changes()) continue;
    if (fate.freed_before)
      life.end = std::min(life.end, step.BirthOf(index + (*fate.freed_before - counterpart)));
    const auto bytes = static_cast<double>(step.chunk().allocations[index].bytes);
    step.Remove(index);
    step.Add(static_cast<uint64_t>(fate.scale * bytes), life);
  }
}

std::vector<TracedStep> ReadTracedSteps(Evidence& evidence, const TimeSeries& series) {
  std::vector<TracedStep> traces;
  for (const uint64_t number : evidence.TracedSteps()) {
    if (traces.size() == kMaxTracesRead) break;
    const auto rows =
        evidence.Steps({.first_step = number, .last_step = number, .rank = series.rank});
    if (rows.empty() || !rows[0].summary.traced() || !rows[0].summary.finished()) continue;
    std::vector<Chunk> chunks = evidence.Chunks(series.rank, number);
    if (chunks.size() == 1) traces.emplace_back(std::move(chunks[0]), evidence.traits());
  }
  return traces;
}

const TracedStep* MostAlike(std::span<const TracedStep> traces, const Chunk& step) {
  const auto distance = [&](const TracedStep& trace) {
    const auto born = [](const Chunk& c) { return std::ssize(c.allocations) - c.carried; };
    return std::abs(born(trace.chunk()) - born(step));
  };
  const TracedStep* best = nullptr;
  for (const TracedStep& trace : traces) {
    // The first step does not show what one step leaves to the next.
    const bool usable = trace.chunk().step > 0 && !trace.microbatches().empty() &&
                        trace.Covers(trace.microbatches().front());
    if (usable && (!best || distance(trace) < distance(*best))) best = &trace;
  }
  return best;
}

}  // namespace rankmem::diagnose
