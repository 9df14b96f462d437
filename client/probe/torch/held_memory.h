// These are the questions that a census asks of each tensor that it finds. They change no tensor,
// and keep no reference to one. Call them outside the probe's lock, while the tensors are alive.
#pragma once

#include <cstdint>
#include <vector>

#include "client/probe/core/flat_map.h"
#include "client/ring/record.h"

namespace c10 {
struct TensorImpl;
}

namespace rankmem::probe {

// HeldMemory is the counted allocation that a tensor keeps alive.
struct HeldMemory {
  const void* address = nullptr;  // null if there is none
  ring::SiteId site = 0;
  ring::Role role = ring::Role::kNone;
  uint64_t bytes = 0;
  uint64_t viewed_bytes = 0;  // what the tensor's own elements take
  uint64_t piled_bytes = 0;   // see CensusTrigger::PiledBytesAt
};

// With `states_shape`, the allocation also gets the tensor's shape if it has none yet.
HeldMemory MemoryHeldBy(const c10::TensorImpl& tensor, bool states_shape);

// Returns the tensor's `.grad`, or null.
const c10::TensorImpl* GradientOf(const c10::TensorImpl& tensor);

// A GraphCounter counts the autograd nodes that tensors keep alive. A node counts only for the
// first tensor that leads to it.
class GraphCounter {
 public:
  // Counting stops after this many nodes in all, to bound the time.
  static constexpr size_t kMaxNodes = 100'000;

  uint64_t CountNewNodes(const c10::TensorImpl& tensor);

 private:
  FlatMap<const void*, bool> seen_;
  std::vector<const void*> pending_;
};

}  // namespace rankmem::probe
