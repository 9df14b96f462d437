// A load test usually lasts longer than its recording, so it plays some of the recorded steps again
// and again. They need not be equal, but they cannot be sent again as they are: a step frees what
// the step before it allocated, such as the gradients, and the loop's first step now comes after
// its last. CloseLoop chooses the steps and joins their ends.
#pragma once

#include <vector>

#include "service/load/recorded_step.h"

namespace rankmem::load {

struct Loop {
  // They can follow the recorded steps, and then themselves any number of times. They are not
  // traced, and define no texts or sites.
  std::vector<RecordedStep> steps;
  bool leaks = false;  // each round leaves more allocations live than it found
};

// Returns the loop, and removes from `recorded` the steps after those that the loop repeats.
//
// The loop lies within the longest series of untraced steps, and is the part of it over which the
// number of live allocations changes least for each step. It is therefore a whole number of cycles
// of gradient accumulation, and leaks only if the job does. A recording without an untraced step
// repeats its last step, and does not leak. Precondition: `recorded` is not empty.
Loop CloseLoop(std::vector<RecordedStep>& recorded);

}  // namespace rankmem::load
