// These causes are those of parameters and optimizer state that pile up beyond what one model and
// its optimizer need.
#include <algorithm>

#include "aggregator/diagnose/leaks/causes.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {

std::optional<LeakCause> CauseIsKeptState(const Leak& leak) {
  const auto is_weight = [&](const PeakPart& part) {
    return part.category == Category::kParameter || leak.traits[part.site].builds_model;
  };
  const auto is_state = [&](const PeakPart& part) { return leak.traits[part.site].in_optimizer; };
  if (!leak.Mostly([&](const PeakPart& part) { return is_weight(part) || is_state(part); }))
    return std::nullopt;

  std::vector<PeakPart> weights;
  std::ranges::copy_if(leak.parts, std::back_inserter(weights), is_weight);
  if (!weights.empty()) {
    return LeakCause{
        "kept_models",
        "The program builds modules again and again, and the earlier ones stay alive. Build them "
        "once if you can. Between folds or trials, keep only the scores or a saved checkpoint, and "
        "delete the model together with its optimizer and scheduler.",
        query::GroupBySite(weights, leak.traits.sites())};
  }
  if (!leak.Mostly([&](const PeakPart& p) { return leak.traits[p.site].in_builtin_optimizer; })) {
    return LeakCause{
        "optimizer_history",
        "The tensors are the optimizer's own history, to which it adds in every step. Nothing "
        "needs to change if the optimizer limits its length. Otherwise have it drop the oldest "
        "entries, or update its state in place."};
  }
  // The state of one of torch's optimizers grows either in size or by being made anew.
  if (leak.Mostly([](const PeakPart& part) { return part.count <= 2; })) {
    return LeakCause{
        "sparse_momentum",
        "The optimizer's state has become larger than the parameters. A sparse momentum does so, "
        "because it keeps the entries of every step apart. Set momentum=0 for parameters with "
        "sparse gradients, or use torch.optim.SparseAdam or dense gradients."};
  }
  return LeakCause{
      "kept_optimizers",
      "The program makes optimizers again and again, and the state of the earlier ones stays "
      "alive. Make one optimizer and change its settings, or delete each together with its "
      "scheduler. Save a state_dict() to a file instead of keeping it."};
}

}  // namespace rankmem::diagnose
