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
struct Fate {
  uint32_t stretch = 0;  // numbers the unbroken span of one phase that allocated the block
  bool outlives_phase = true;
  bool freed_in_call = false;
  bool freed_in_backward = false;
};

std::vector<Fate> FindFates(const Capture& capture, const SiteTraitsTable& traits) {
  struct Stretch {
    uint32_t number = 1;
    Phase phase = Phase::kForward;
    bool failed = false;
  };
  std::array<Stretch, kLastDevice + 1> stretches;
  std::vector<Fate> fates(capture.blocks.size());
  for (const Capture::Change& change : capture.changes) {
    if (change.kind == v1::EVENT_KIND_END_STEP) continue;
    const Capture::Block& block = capture.blocks[change.block];
    const Phase phase = PhaseOf(traits[block.site]);
    Stretch& stretch = stretches[block.device];
    Fate& fate = fates[change.block];
    if (change.kind == v1::EVENT_KIND_ALLOCATE) {
      if (phase != stretch.phase) stretch = {stretch.number + 1, phase};
      fate.stretch = stretch.number;
    } else if (change.frees()) {
      const Phase freeing = change.site == 0 ? stretch.phase : PhaseOf(traits[change.site]);
      fate.outlives_phase = fate.stretch != stretch.number || freeing != phase;
      fate.freed_in_call = change.kind == v1::EVENT_KIND_FREE_IN_CALL;
      fate.freed_in_backward = freeing == Phase::kBackward;
    }
    stretch.failed |= change.kind == v1::EVENT_KIND_FAIL;
  }
  // A phase that ran out of memory never came to its end.
  for (size_t index = 0; index < fates.size(); ++index) {
    const Stretch& last = stretches[capture.blocks[index].device];
    if (last.failed && fates[index].stretch == last.number) fates[index].outlives_phase = false;
  }
  return fates;
}

Category Infer(const SiteTraits& site, const Fate& fate) {
  if (site.communication) return Category::kCommunication;
  if (fate.freed_in_call) return Category::kTemporary;
  if (site.in_backward && !site.in_model) {
    return fate.outlives_phase ? Category::kGradient : Category::kAutogradDetail;
  }
  if (site.in_optimizer)
    return fate.outlives_phase ? Category::kOptimizerState : Category::kTemporary;
  if (site.in_loader) return Category::kInput;
  if (site.in_model) return Category::kActivation;
  if (site.builds_model) return Category::kParameter;
  return fate.freed_in_backward ? Category::kActivation : Category::kUnknown;
}

}  // namespace

void InferCategories(Capture& capture) {
  if (capture.sites.size() == 1) {
    capture.NoteNotKnown({"categories"});
    return;
  }
  capture.provenance.set_categories(v1::CATEGORY_SOURCE_INFERRED);
  SiteTraitsTable traits(capture.sites);
  traits.Update();
  const std::vector<Fate> fates = FindFates(capture, traits);
  for (size_t index = 0; index < fates.size(); ++index) {
    Capture::Block& block = capture.blocks[index];
    if (block.site != 0) block.category = Infer(traits[block.site], fates[index]);
  }
}

}  // namespace rankmem::import
