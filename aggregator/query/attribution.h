// These functions group the parts of a peak by something that a user can change: a line, a module,
// an operator, a model or a tag. A flat buffer is split among its tensors, and every result is
// sorted by size, largest first. The functions keep no state, so any thread may call them.
#pragma once

#include <vector>

#include "aggregator/model/step_summary.h"

namespace rankmem::query {

v1::StackFrame StackFrameOf(const Frame& frame);
// Returns the site of a part without splitting it. A flat buffer has the module of its last tensor.
v1::Site DescribePart(const PeakPart& part, const SiteTable& sites);

std::vector<v1::Site> GroupBySite(const std::vector<PeakPart>& parts, const SiteTable& sites);
std::vector<v1::Group> GroupByModule(const std::vector<PeakPart>& parts, const SiteTable& sites);
std::vector<v1::Group> GroupByOp(const std::vector<PeakPart>& parts, const SiteTable& sites);
std::vector<v1::Group> GroupByModel(const std::vector<PeakPart>& parts, const SiteTable& sites);
std::vector<v1::Group> GroupByTag(const std::vector<PeakPart>& parts, const SiteTable& sites);

// Returns the sites at which `sites` has more than `reference`, each with how much more.
std::vector<v1::Site> ExcessBySite(std::vector<v1::Site> sites,
                                   const std::vector<v1::Site>& reference);

}  // namespace rankmem::query
