// FollowCurrentPass finds out which memory a backward pass stores in a `.grad`.
//
// Storing a gradient usually allocates nothing, so no hook sees it happen. But autograd runs a
// thread's nodes from the newest to the oldest, and stores each result as soon as it is complete.
// So when a thread is first seen in a pass, it lists the nodes whose results go to a leaf. Whenever
// it is seen in an older node, it looks at the `.grad` of the leaves that it has passed. A gradient
// is therefore known before the next allocation, which matters if the job dies there or if, as in
// FSDP, the gradient is gone by the end of the pass. At that end, all leaves are looked at.
//
// The graph is only read, and nothing of it is held beyond the pass.
#pragma once

#include "client/probe/core/session.h"

namespace rankmem::probe {

// Call this in a backward pass, under the probe's lock.
bool FollowCurrentPass(Tracker& tracker);

}  // namespace rankmem::probe
