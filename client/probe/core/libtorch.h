// Libtorch is the interface through which the probe's core asks torch what the calling thread is
// doing, so that the core itself needs none of torch's headers.
//
// client/probe/torch/probe.cc has the real implementation, which lives as long as the process. Its
// functions run on any thread, under the probe's lock and perhaps under an allocator's.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rankmem::probe {

class Tracker;

// A NodeNumber identifies an autograd node. Autograd numbers each thread's nodes in sequence.
struct NodeNumber {
  uint64_t thread = 0;
  uint64_t sequence = 0;
};

// A BackwardPosition says which backward pass a thread is in, and which node it is evaluating. To
// evaluate a node, autograd runs its hooks and the node itself, and then adds up its results.
struct BackwardPosition {
  int pass = -1;               // -1 outside backward
  const void* node = nullptr;  // null also in the callbacks that end a pass

  bool operator==(const BackwardPosition&) const = default;
};

struct NodeFacts {
  const void* type = nullptr;           // its class in C++
  const void* python_object = nullptr;  // set if it is written in Python
  std::optional<NodeNumber> number{};   // absent if no operator made it
};

// OperatorDetail is how much torch's dispatcher reports of each operator. Each level costs more
// time.
enum class OperatorDetail : uint8_t { kNone, kNames, kOperands };

class Libtorch {
 public:
  virtual ~Libtorch() = default;

  virtual BackwardPosition PositionInBackward() const = 0;
  // These two are about the node that the calling thread is evaluating. One that is written in
  // Python must not be asked for its name, which takes the GIL.
  virtual NodeFacts DescribeNode() const = 0;
  virtual std::string NodeName() const = 0;
  // Returns whether `node` itself is running, and not its hooks or the adding up. It is always
  // false for a node that has saved no tensor, and for one that is written in Python.
  virtual bool IsRunning(const void* node) const = 0;
  // Tells `tracker` if the calling thread's pass is new, and which gradients it has stored since
  // the last call. Returns false if the node that is being evaluated has yet to store one.
  virtual bool FollowPass(Tracker& tracker) = 0;

  virtual bool InOperator() const = 0;
  virtual bool GradModeIsOn() const = 0;
  // These two return the parts of the number that the calling thread's next node will have.
  virtual uint64_t ThreadId() const = 0;
  virtual uint64_t NextSequence() const = 0;

  // Applies to all threads.
  virtual void SetOperatorDetail(OperatorDetail detail) = 0;
};

}  // namespace rankmem::probe
