// WatchGraph and CountKeptNodes detect autograd graphs that a program keeps after their backward
// pass, as `total += loss` does. Such a graph leaks host memory, but it no longer holds tensors, so
// torch's allocators do not show it.
//
// One table for the whole process has the number of nodes in each backward pass, and weak
// references to the newest few. The graph counts as kept while one of those is alive; the table
// itself keeps nothing alive. Any thread may call the functions, without holding the probe's lock.
#pragma once

#include <torch/csrc/autograd/function.h>

#include <cstdint>
#include <unordered_set>

#include "client/probe/core/session.h"

namespace rankmem::probe {

// Call this at the end of a pass, with all its nodes but the root. Several threads may report the
// same pass.
void WatchGraph(int pass, const std::unordered_set<torch::autograd::Node*>& nodes)
    RANKMEM_EXCLUDES(probe_lock);
// Returns how many nodes the graphs have that are still alive.
uint64_t CountKeptNodes() RANKMEM_EXCLUDES(probe_lock);

}  // namespace rankmem::probe
