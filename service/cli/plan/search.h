// These functions are the arithmetic of `rankmem plan --search`, which looks for the largest value
// with which a job fits. Each trial takes seconds or minutes, so the next value is predicted from
// the peaks so far. The result never rests on a prediction: the search ends only when one value has
// fitted and the next has not. It assumes that a job needs no less memory for a larger value.
//
// The functions keep no state, and start no job.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "rankmem/v1/plan.pb.h"

namespace rankmem::cli {

// Reads text such as `batch=1..64`, and returns a search without trials.
absl::StatusOr<v1::Search> ParseSearch(const std::string& text);

// Returns `command` with `value` in place of each `{name}`.
std::vector<std::string> WithValue(std::vector<std::string> command, const std::string& name,
                                   uint64_t value);

// Returns the value to try after the trials of `search`, or nothing if the search has ended.
std::optional<uint64_t> NextValue(const v1::Search& search);

// Sets the fixed memory and that for each unit, if two values have fitted.
void FitLine(v1::Search& search);

}  // namespace rankmem::cli
