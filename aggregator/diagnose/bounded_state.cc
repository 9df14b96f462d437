#include "aggregator/diagnose/bounded_state.h"

#include "aggregator/model/parts.h"

namespace rankmem::diagnose {
namespace {

// One call makes at most so many tensors for one parameter. A sparse gradient has two, and a
// preconditioner has one for each dimension.
constexpr uint64_t kMaxTensorsPerParameter = 4;

// A dense tensor of state is no larger than its parameter, or than all of them if it is flat.
bool IsOversizedState(const PeakPart& part, const SiteTraits& site, uint64_t parameter_bytes) {
  return site.in_builtin_optimizer && parameter_bytes > 0 &&
         part.bytes > 2 * parameter_bytes * part.count;
}

// Its `history_size` bounds its history.
bool IsInLbfgs(const SiteTable& sites, SiteId site) {
  while (site != 0 && PathInPackage(sites[site].file, "torch") != "optim/lbfgs.py")
    site = sites[site].parent;
  return site != 0;
}

}  // namespace

std::vector<PeakPart> WithoutBoundedState(std::vector<PeakPart> live, const Evidence& evidence) {
  uint64_t parameters = 0;
  for (const PeakPart& part : live)
    parameters += part.category == Category::kParameter ? part.count : 0;
  const uint64_t parameter_bytes = BreakdownOf(live)[Category::kParameter];
  std::erase_if(live, [&](const PeakPart& part) {
    const SiteTraits& site = evidence.traits()[part.site];
    // A gradient that has a graph of its own may hold those of all earlier steps.
    if (site.recomputing || IsOversizedState(part, site, parameter_bytes)) return false;
    if (site.in_builtin_optimizer && IsInLbfgs(evidence.sites(), part.site)) return true;
    if (part.category != Category::kGradient && part.category != Category::kOptimizerState &&
        !site.in_builtin_optimizer)
      return false;
    // A tensor without a name may belong to any parameter.
    return part.count <= kMaxTensorsPerParameter || (part.tensor == 0 && part.count <= parameters);
  });
  return live;
}

}  // namespace rankmem::diagnose
