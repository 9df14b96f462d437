// Libtorch is the interface through which the probe's core asks torch what the calling thread is
// doing, so that the core itself needs none of torch's headers.
//
// client/probe/torch/scope_hooks.cc has the real implementation, which lives as long as the
// process. Its functions run on any thread, under the probe's lock and perhaps under an
// allocator's.
#pragma once

#include <cstdint>

namespace rankmem::probe {

// A NodeNumber identifies an autograd node. Autograd numbers each thread's nodes in sequence.
struct NodeNumber {
  uint64_t thread = 0;
  uint64_t sequence = 0;
};

// OperatorDetail is how much torch's dispatcher reports of each operator. Each level costs more
// time.
enum class OperatorDetail : uint8_t { kNone, kNames, kOperands };

class Libtorch {
 public:
  virtual ~Libtorch() = default;

  // Returns whether the calling thread is inside a backward pass.
  virtual bool InGraphTask() const = 0;
  virtual bool GradModeIsOn() const = 0;
  // These two return the parts of the number that the calling thread's next node will have.
  virtual uint64_t ThreadId() const = 0;
  virtual uint64_t NextSequence() const = 0;

  // Applies to all threads.
  virtual void SetOperatorDetail(OperatorDetail detail) = 0;
};

}  // namespace rankmem::probe
