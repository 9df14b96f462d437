// `rankmem plan` runs only a few ranks of a job, which stand for the others. It marks them by the
// beginning of their `command_id`, so that no output takes the other ranks for lost. The functions
// keep no state, so any thread may call them.
#pragma once

#include <string>
#include <string_view>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

inline constexpr std::string_view kPlanCommandPrefix = "plan-";

inline std::string PlanCommandId(const std::string& random_id) {
  return std::string(kPlanCommandPrefix) + random_id;
}

inline bool IsPlanned(const v1::Rank& rank) {
  return rank.command_id().starts_with(kPlanCommandPrefix);
}

}  // namespace rankmem
