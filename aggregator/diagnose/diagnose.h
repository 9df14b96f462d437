#pragma once

#include <absl/status/statusor.h>

#include <array>
#include <string_view>

#include "aggregator/history/history.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::diagnose {

inline constexpr auto kProblemKinds =
    std::to_array<std::string_view>({"out_of_memory", "killed", "leak", "host_growth",
                                     "fragmentation", "foreign_device", "rank_imbalance", "spike"});
inline constexpr auto kSavingKinds = std::to_array<std::string_view>(
    {"duplicate_gradient_buckets", "optimizer_peak", "replicated_optimizer_state",
     "activation_checkpointing", "idle_memory"});

// The answer of QueryService.Diagnose. docs/diagnose.md has the rules. Its cost does not grow with
// the number of steps.
absl::StatusOr<v1::DiagnoseResponse> Diagnose(history::Reader& history,
                                              const v1::DiagnoseRequest& request);

}  // namespace rankmem::diagnose
