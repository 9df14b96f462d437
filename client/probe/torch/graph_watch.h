// These functions find out how much of the autograd graph outlives its backward pass. After
// backward a graph holds no tensors, so one that is kept, as by `total += loss`, shows in no
// allocator.
//
// They keep weak references to the first nodes of each pass, in one table for the process, and so
// keep nothing alive. Any thread may call them, outside the probe's lock.
#pragma once

#include <cstdint>

#include "client/probe/core/session.h"

namespace rankmem::probe {

// Call this when the calling thread is about to run a node.
void NoteRunningNode() RANKMEM_EXCLUDES(probe_lock);
// Returns how many nodes have run in the passes whose graph is still alive.
uint64_t CountKeptNodes() RANKMEM_EXCLUDES(probe_lock);

}  // namespace rankmem::probe
