// Groups the parts of a peak by what a person can change: a line, a module, an operator.
#pragma once

#include <vector>

#include "aggregator/model/step_summary.h"

namespace rankmem::query {

// All results are sorted by size, largest first.

std::vector<v1::Site> GroupBySite(const std::vector<PeakPart>& parts, const SiteTable& sites);
std::vector<v1::Group> GroupByModule(const std::vector<PeakPart>& parts, const SiteTable& sites);
std::vector<v1::Group> GroupByOp(const std::vector<PeakPart>& parts, const SiteTable& sites);

// The sites at which `sites` has more than `reference`, with how much more.
std::vector<v1::Site> ExcessBySite(std::vector<v1::Site> sites,
                                   const std::vector<v1::Site>& reference);

}  // namespace rankmem::query
