// A TracedStep is one step with its operators, arranged so that a check can ask which calls made
// and used a tensor. Few steps are traced, so a check decides the fate of each allocation in a
// traced step, and `Apply` carries those fates over to the same allocations of any other step.
//
// savings.cc reads a rank's traced steps once, and the checks use them on the same thread.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "aggregator/analysis/operator_calls.h"
#include "aggregator/diagnose/evidence.h"
#include "aggregator/diagnose/savings/microbatches.h"
#include "aggregator/diagnose/what_if.h"

namespace rankmem::diagnose {

// The call of a custom function includes the operators that its Python code calls.
struct TracedCall : OperatorCall {
  std::string_view name{};  // such as `aten::linear`
  SiteId caller = 0;        // the site that its allocations have
  bool builds_graph = false;
  std::optional<uint32_t> result{};  // the last allocation that it made, apart from its scratch
  uint32_t next_allocation = 0;      // the index of the first allocation after the call

  // Returns whether the call is of an autograd.Function or of an operator from outside torch.
  bool is_custom() const { return !name.starts_with("aten::"); }
};

// A Fate is what a saving's advice does to one allocation.
struct Fate {
  double scale = 1;                        // of its size
  std::optional<uint32_t> freed_before{};  // the index of a later allocation
  uint64_t added_bytes = 0;                // are needed as well at the moment of the allocation

  bool changes() const { return scale != 1 || freed_before; }
};

class TracedStep {
 public:
  TracedStep(Chunk chunk, const SiteTraitsTable& traits);

  const Chunk& chunk() const { return chunk_; }
  const Allocation& operator[](uint32_t index) const { return chunk_.allocations[index]; }
  uint32_t size() const { return chunk_.allocations.size(); }
  const std::vector<TracedCall>& calls() const { return calls_; }
  const std::vector<Microbatch>& microbatches() const { return microbatches_; }

  // A trace can begin late, and is cut short in a very long step.
  bool Covers(const Microbatch& microbatch) const;
  // Returns an allocation's type and shape, which are empty if they are not known.
  v1::Tensor TensorOf(uint32_t index) const;
  // Returns the call that made an allocation, or null if none did.
  const TracedCall* MakerOf(uint32_t index) const;
  // Returns the positions in calls() of those that were given the allocation, in order.
  const std::vector<uint32_t>& UsersOf(uint32_t index) const { return users_[index]; }
  // Returns whether it is a parameter, or made of parameters alone, as autocast's copies are.
  bool IsWeight(uint32_t index) const { return is_weight_[index]; }

  // Returns the allocations of `step` whose counterparts in this step have a fate that changes.
  std::vector<uint32_t> Affected(const std::vector<Fate>& fates, const WhatIf& step) const;
  // `fates` has an entry for each allocation of this step.
  void Apply(const std::vector<Fate>& fates, WhatIf& step) const;

 private:
  void FindCalls(const SiteTraitsTable& traits);
  void FindWeightCopies(const TracedCall& call);
  // Returns pairs of an allocation of `step` and its counterpart: the one that has the same site,
  // and the same place among that site's allocations.
  std::vector<std::pair<uint32_t, uint32_t>> Match(const WhatIf& step) const;

  const SiteTable* sites_;
  Chunk chunk_;
  std::vector<Microbatch> microbatches_;
  std::vector<TracedCall> calls_;
  std::vector<std::optional<uint32_t>> makers_;
  std::vector<std::vector<uint32_t>> users_;
  std::vector<bool> is_weight_;
  uint32_t first_traced_ = 0;  // Operators were recorded from this allocation on,
  uint32_t end_traced_ = 0;    // and up to this one.
};

// Returns the rank's latest few steps that are traced and finished, newest first.
std::vector<TracedStep> ReadTracedSteps(Evidence& evidence, const TimeSeries& series);
// Returns the trace that is most like `step` of those that cover a microbatch, or null.
const TracedStep* MostAlike(std::span<const TracedStep> traces, const Chunk& step);

// These return whether a step's trace began with the step, and whether it went on to its end.
bool IsTracedFromItsStart(const Chunk& step);
bool IsTracedToItsEnd(const Chunk& step);

}  // namespace rankmem::diagnose
