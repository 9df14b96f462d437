// These functions find the cause of a failure. A cause is named only if its remedy would have made
// enough room. Where the evidence fits several, the cause is empty, and the advice says what would
// tell them apart. docs/diagnose.md has the rules. The functions keep no state, and run on the
// thread of the diagnosis.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/diagnose/failures/failed_step.h"
#include "aggregator/diagnose/failures/holdings.h"

namespace rankmem::diagnose {

struct Cause {
  std::string name;
  std::string reasons;  // whole sentences
  std::string advice;
  std::vector<v1::Site> sites{};  // to be listed before all others
};

// For a request to torch's allocator.
Cause CauseOfFailedRequest(const Evidence& evidence, const FailedStep& failed,
                           const Holdings& holdings, const std::optional<v1::Finding>& leak);

// For a library or a CUDA context that has found no memory.
Cause CauseOfOutsideFailure(const Evidence& evidence, const FailedStep& failed,
                            const Holdings& holdings, const std::optional<v1::Finding>& leak);

Cause CauseIsLeak(const v1::Finding& leak);

// Returns how to make the tensors smaller that were live at the failure.
std::string AdviceOnCapacity(const Evidence& evidence, const FailedStep& failed);
// Returns the same for a step whose batch was larger than an earlier one's.
std::string AdviceOnLargerBatch(const Evidence& evidence, const FailedStep& failed);

inline constexpr const char* kAdviceOnExpandableSegments =
    "Set the environment variable PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True, which lets the "
    "allocator join free blocks.";

}  // namespace rankmem::diagnose
