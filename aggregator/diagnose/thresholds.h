// Thresholds say how large a problem or a saving must be to be reported; docs/diagnose.md lists
// them. These functions parse and complete them. They keep no state, so any thread may call them.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <vector>

#include "rankmem/v1/findings.pb.h"

namespace rankmem::diagnose {

// Returns `chosen` with the defaults for the thresholds that it leaves out. A threshold that is
// negative or not finite is an InvalidArgumentError.
absl::StatusOr<v1::Thresholds> CompleteThresholds(const v1::Thresholds& chosen);

// Parses settings such as `leak=0.05`. If a threshold is set twice, the later setting wins.
absl::StatusOr<v1::Thresholds> ParseThresholds(const std::vector<std::string>& settings);

}  // namespace rankmem::diagnose
