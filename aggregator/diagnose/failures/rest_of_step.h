// A remedy that only lets the failed request succeed moves the failure a few lines on. PredictPeak
// therefore says how much the whole step would have needed. It keeps no state, and runs on the
// thread of the diagnosis.
#pragma once

#include <optional>

#include "aggregator/diagnose/failures/failed_step.h"

namespace rankmem::diagnose {

// These bound the most that tensors would have held from the failed request to the step's end.
struct PredictedPeak {
  uint64_t low_bytes = 0;
  uint64_t high_bytes = 0;
  // This is how many times larger the batch's tensors are than in the earlier step, at least.
  double scale = 1;
};

// Finds the failed request in an earlier step, and follows that step from there. The tensors that
// depend on the batch are scaled by how much larger they are now. Returns nothing if no earlier
// step of the trace has made the request.
std::optional<PredictedPeak> PredictPeak(const FailedStep& failed, const SiteTraitsTable& traits);

// For a request that no earlier step has made, and after which the step may still have to train.
// Returns how much more the training took at its peak in the step before than it holds now.
uint64_t TrainingStillToCome(const FailedStep& failed, const SiteTraitsTable& traits);

}  // namespace rankmem::diagnose
