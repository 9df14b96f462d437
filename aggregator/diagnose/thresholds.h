#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "rankmem/v1/findings.pb.h"

namespace rankmem::diagnose {

// `chosen`, with the defaults for those that it leaves out. Fails unless all are numbers from 0 on.
absl::StatusOr<v1::Thresholds> CompleteThresholds(const v1::Thresholds& chosen);

// Reads settings such as `leak=0.05`. Of two for one threshold, the later holds.
absl::StatusOr<v1::Thresholds> ParseThresholds(const std::vector<std::string>& settings);

}  // namespace rankmem::diagnose
