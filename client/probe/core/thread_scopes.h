// ThreadScopes lists the scopes that one thread has entered and not yet left: `record_function`
// annotations, autograd nodes and operators. Together with the thread's Python frames, they make up
// the site of an allocation.
//
// The Tracker owns one for each thread, and the probe's lock guards them all.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/probe/core/libtorch.h"
#include "client/probe/core/recorder.h"

namespace rankmem::probe {

// A ScopeHandle pairs a scope's end with its beginning.
using ScopeHandle = const void*;

struct ThreadScopes {
  struct Annotation {
    ScopeHandle handle = nullptr;
    ring::TextId name = 0;
    std::vector<uint64_t> frame_ids{};  // the Python stack when it began
  };

  struct Node {
    ScopeHandle handle = nullptr;
    ring::TextId name = 0;
    NodeNumber number{};
    CallId call = 0;
    std::optional<ring::SiteId> site{};  // found when it is first needed
  };

  struct Operator {
    ScopeHandle handle = nullptr;
    ring::TextId name = 0;
    uint64_t caller = 0;  // equal for an operator and those that it calls itself
    CallId call = 0;
    ring::SiteId site = 0;  // set if it is traced
    // This is set if an operand's graph is from an earlier step. It is the number that the thread's
    // next node had when the operator began.
    std::optional<uint64_t> sequence_before{};
  };

  uint16_t index = 0;

  std::vector<Annotation> annotations{};
  std::vector<Node> nodes{};
  std::vector<Operator> operators{};
  // The engine adds up gradients and runs hooks after a node has returned, on its behalf.
  Node last_node{};

  // These are the Python instruction that last allocated or freed, and that execution of it.
  std::optional<uint64_t> instruction{};
  CallId instruction_call = 0;

  // Tracing began in the middle of this caller's operator, whose inner operators would mislead.
  std::optional<uint64_t> partly_traced_caller{};

  uint64_t remembered_sequence = 0;
  uint64_t first_sequence_of_step = 0;  // known for the thread that ends the steps
  bool collecting_garbage = false;
  // This memory became a `.grad` in the last node. If a hook replaces it at once, it was only the
  // source of a copy, and no gradient.
  const void* new_gradient = nullptr;
};

}  // namespace rankmem::probe
