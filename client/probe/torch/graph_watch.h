// NoteRunningNode and CountKeptNodes detect autograd graphs that a program keeps after their
// backward pass, as `total += loss` does. Such a graph leaks host memory, but it no longer holds
// tensors, so torch's allocators do not show it.
//
// One table for the whole process counts the nodes that each backward pass runs, and has weak
// references to the first few. The graph counts as kept while one of those is alive; the table
// itself keeps nothing alive. Any thread may call the functions, without holding the probe's lock.
#pragma once

#include <cstdint>

#include "client/probe/core/session.h"

namespace rankmem::probe {

// Call this when the calling thread is about to run a node.
void NoteRunningNode() RANKMEM_EXCLUDES(probe_lock);
// Returns how many nodes have run in the passes whose graph is still alive.
uint64_t CountKeptNodes() RANKMEM_EXCLUDES(probe_lock);

}  // namespace rankmem::probe
