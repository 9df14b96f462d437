// These functions ask autograd which node the calling thread is evaluating; Libtorch describes
// them. They run inside an allocator's hook, so none takes the GIL or waits for a lock.
//
// Asking at each allocation is far cheaper than being told of each node: while any RecordFunction
// callback exists, autograd rebuilds the thread's list of callbacks twice for every node.
#pragma once

#include <torch/csrc/autograd/function.h>

#include "client/probe/core/libtorch.h"

namespace rankmem::probe {

// Which pointer owns a node depends on the version of torch.
using NodeOwner = decltype(torch::autograd::get_current_node());

BackwardPosition CurrentPosition();
NodeFacts FactsOf(torch::autograd::Node& node);
bool NodeIsRunning(const torch::autograd::Node& node);

}  // namespace rankmem::probe
