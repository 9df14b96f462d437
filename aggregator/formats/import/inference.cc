#include <array>
#include <vector>

#include "aggregator/formats/import/readers.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem::import {
namespace {

enum class Phase : uint8_t { kForward, kBackward, kOptimizer };

Phase PhaseOf(const SiteTraits& site) {
  if (site.in_backward) return Phase::kBackward;
  return site.in_optimizer ? Phase::kOptimizer : Phase::kForward;
}

// A Lifetime says when a block was allocated and freed, as far as the file shows.
struct Lifetime {
  uint32_t stretch = 0;  // numbers the unbroken span of one phase that allocated the block
  bool outlives_phase = true;
  bool freed_in_call = false;
  bool freed_in_backward = false;
};

std::vector<Lifetime> FindLifetimes(const ParsedFile& parsed, const SiteTraitsTable& traits) {
  struct Stretch {
    uint32_t number = 1;
    Phase phase = Phase::kForward;
    bool failed = false;
  };
  std::array<Stretch, kLastDevice + 1> stretches;
  std::vector<Lifetime> lifetimes(parsed.blocks.size());
  for (const ParsedFile::Change& change : parsed.changes) {
    if (change.kind == v1::EVENT_KIND_END_STEP) continue;
    const ParsedFile::Block& block = parsed.blocks[change.block];
    const Phase phase = PhaseOf(traits[block.site]);
    Stretch& stretch = stretches[block.device];
    Lifetime& lifetime = lifetimes[change.block];
    if (change.kind == v1::EVENT_KIND_ALLOCATE) {
      if (phase != stretch.phase) stretch = {stretch.number + 1, phase};
      lifetime.stretch = stretch.number;
    } else if (change.frees()) {
      const Phase freeing = change.site == 0 ? stretch.phase : PhaseOf(traits[change.site]);
      lifetime.outlives_phase = lifetime.stretch != stretch.number || freeing != phase;
      lifetime.freed_in_call = change.kind == v1::EVENT_KIND_FREE_IN_CALL;
      lifetime.freed_in_backward = freeing == Phase::kBackward;
    }
    stretch.failed |= change.kind == v1::EVENT_KIND_FAIL;
  }
  // A phase that ran out of memory never came to its end.
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    const Stretch& last = stretches[parsed.blocks[index].device];
    if (last.failed && lifetimes[index].stretch == last.number)
      lifetimes[index].outlives_phase = false;
  }
  return lifetimes;
}

Category Infer(const SiteTraits& site, const Lifetime& lifetime) {
  if (site.communication) return Category::kCommunication;
  if (lifetime.freed_in_call) return Category::kTemporary;
  if (site.in_backward && !site.in_model) {
    return lifetime.outlives_phase ? Category::kGradient : Category::kAutogradDetail;
  }
  if (site.in_optimizer)
    return lifetime.outlives_phase ? Category::kOptimizerState : Category::kTemporary;
  if (site.in_loader) return Category::kInput;
  if (site.in_model) return Category::kActivation;
  if (site.builds_model) return Category::kParameter;
  return lifetime.freed_in_backward ? Category::kActivation : Category::kUnknown;
}

}  // namespace

void InferCategories(ParsedFile& parsed) {
  if (parsed.sites.size() == 1) {
    parsed.NoteNotKnown({"categories"});
    return;
  }
  parsed.provenance.set_categories(v1::CATEGORY_SOURCE_INFERRED);
  SiteTraitsTable traits(parsed.sites);
  traits.Update();
  const std::vector<Lifetime> lifetimes = FindLifetimes(parsed, traits);
  for (size_t index = 0; index < lifetimes.size(); ++index) {
    ParsedFile::Block& block = parsed.blocks[index];
    if (block.site != 0) block.category = Infer(traits[block.site], lifetimes[index]);
  }
}

}  // namespace rankmem::import
