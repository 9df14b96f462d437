// A flat buffer is one allocation that holds many tensors, as under FSDP, DeepSpeed and Megatron.
// Its name is a chain of sites, with one frame for each tensor; see FRAME_KIND_TENSOR. These
// functions keep no state, so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "aggregator/model/step_summary.h"

namespace rankmem {

// Returns the parts with each flat buffer split among its tensors. The bytes add up as before.
// After two million tensors, the remaining buffers stay whole and have no name.
std::vector<PeakPart> SplitFlatBuffers(const std::vector<PeakPart>& parts, const SiteTable& sites);

// Returns the name of a tensor or, for a flat buffer, one such as `fc.weight and others`.
std::string NameOfTensor(const SiteTable& sites, SiteId tensor);

}  // namespace rankmem
