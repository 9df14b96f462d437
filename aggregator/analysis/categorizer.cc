#include "aggregator/analysis/categorizer.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <optional>

#include "aggregator/analysis/data_flow.h"
#include "aggregator/analysis/operator_calls.h"

namespace rankmem {
namespace {

std::optional<Category> CategoryOf(v1::Role role) {
  switch (role) {
    case v1::ROLE_PARAMETER:
      return Category::kParameter;
    case v1::ROLE_GRADIENT:
      return Category::kGradient;
    case v1::ROLE_OPTIMIZER_STATE:
      return Category::kOptimizerState;
    case v1::ROLE_BUFFER:
      return Category::kBuffer;
    case v1::ROLE_COMMUNICATION:
      return Category::kCommunication;
    default:
      return std::nullopt;
  }
}

// The first rule that fits wins. `flow` is what data flow says of the allocation or its site.
Category Decide(const Allocation& allocation, bool carried, const SiteTraits& site, Category flow) {
  if (allocation.given) return *allocation.given;
  const std::optional<Category> by_role = CategoryOf(allocation.role);
  if (by_role && !site.category_is_tagged) return *by_role;
  if (site.category) return *site.category;
  if (flow == Category::kParameter && !allocation.freed_in_call) return Category::kParameter;
  if (site.communication) return Category::kCommunication;
  const bool short_lived = allocation.freed && !carried;
  const bool scratch = site.in_optimizer || flow == Category::kTemporary;
  if (allocation.freed_in_call || (scratch && short_lived)) return Category::kTemporary;
  if (site.recomputing) return Category::kActivation;
  if (site.in_backward) return Category::kAutogradDetail;
  if (flow == Category::kInput || flow == Category::kActivation) return flow;
  if (site.in_loader) return Category::kInput;
  return site.in_model ? Category::kActivation : Category::kUnknown;
}

void NoteUses(Chunk& chunk) {
  ++chunk.traces;
  for (const Event& event : chunk.events) {
    if (event.uses() && event.subject < chunk.carried)
      chunk.allocations[event.subject].used_later = true;
  }
  for (Allocation& old : std::span(chunk.allocations).first(chunk.carried)) {
    if (!old.used_later && old.unused_traces < kMaxUnusedTraces) ++old.unused_traces;
  }
}

}  // namespace

void Categorizer::Categorize(const SiteTraitsTable& traits, Chunk& chunk) {
  Apply(traits, chunk);
  if (!chunk.traced) return;
  NoteUses(chunk);
  Learn(traits, chunk);
  Apply(traits, chunk);
}

void Categorizer::Apply(const SiteTraitsTable& traits, Chunk& chunk) const {
  const std::span traits_of = traits.view();
  const Allocation* const first_born = chunk.allocations.data() + chunk.carried;
  for (Allocation& allocation : chunk.allocations) {
    const LearnedSite learned = learned_.Find(allocation.site);
    const Category flow =
        allocation.proven == Category::kUnknown ? learned.category : allocation.proven;
    allocation.category =
        Decide(allocation, &allocation < first_born, traits_of[allocation.site], flow);
    if (allocation.op == 0) allocation.op = learned.op;
  }
}

void Categorizer::Learn(const SiteTraitsTable& traits, Chunk& chunk) {
  const std::vector<OperatorCall> calls = FindOperatorCalls(chunk, traits.sites());
  FollowDataFlow(calls, traits, chunk);

  // In backward, the autograd node is a better name than the operator, and the site has it on every
  // step.
  absl::flat_hash_map<SiteId, uint64_t> largest;
  for (const OperatorCall& call : calls) {
    const SiteTraits& site = traits[call.site];
    if (site.in_backward && !site.recomputing) continue;
    for (const uint32_t index : call.makes) {
      Allocation& allocation = chunk.allocations[index];
      allocation.op = call.site;
      if (uint64_t& bytes = largest[allocation.site]; allocation.bytes >= bytes) {
        bytes = allocation.bytes;
        learned_[allocation.site].op = call.site;
      }
    }
  }

  // If a site's allocations differ in category, the one with the most bytes wins. Site 0 is left
  // out, because it only means that no site is known.
  absl::flat_hash_map<SiteId, Breakdown> votes;
  for (const Allocation& allocation : chunk.allocations) {
    if (allocation.site != 0 && allocation.proven != Category::kUnknown &&
        !allocation.freed_in_call) {
      votes[allocation.site][allocation.proven] += allocation.bytes;
    }
  }
  for (const auto& [site, bytes] : votes) {
    learned_[site].category =
        std::ranges::max(kCategories, {}, [&bytes = bytes](Category c) { return bytes[c]; });
  }
}

}  // namespace rankmem
