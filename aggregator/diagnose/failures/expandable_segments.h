// Expandable segments do not cure all fragmentation: the allocator can give back only pages that no
// tensor touches. ReplayWithExpandableSegments tries that remedy on a trace before it is advised.
// It keeps no state, so any thread may call it.
#pragma once

#include <cstdint>

#include "aggregator/diagnose/failures/failed_step.h"

namespace rankmem::diagnose {

struct ExpandableNeed {
  // The most that the allocator would have had to reserve, up to and including the request.
  uint64_t reserved_bytes = 0;
  // By how much that exceeds the most that tensors held.
  uint64_t overhead_bytes = 0;
};

// Places each block as the allocator would, in the smallest gap that is large enough and else at
// the end, and counts the pages in use. All blocks are taken to be of one stream.
ExpandableNeed ReplayWithExpandableSegments(const Trace& trace, uint64_t request_bytes);

}  // namespace rankmem::diagnose
