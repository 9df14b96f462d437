// PlanView renders the answer of `rankmem plan` as text. It keeps no state.
#pragma once

#include <string>

#include "rankmem/v1/plan.pb.h"

namespace rankmem::cli {

// Precondition: the plan has a rank.
std::string PlanView(const v1::Plan& plan);

}  // namespace rankmem::cli
