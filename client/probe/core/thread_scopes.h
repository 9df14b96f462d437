#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "client/probe/core/libtorch.h"
#include "client/probe/core/recorder.h"

namespace rankmem::probe {

// Pairs a scope's end with its beginning.
using ScopeHandle = const void*;

// What one thread is in the middle of, apart from its Python frames. Guarded by the probe's lock.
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
    // If an operand's graph is from an earlier step: the number of the thread's next node.
    std::optional<uint64_t> sequence_before{};
  };

  uint16_t index = 0;

  std::vector<Annotation> annotations{};
  std::vector<Node> nodes{};
  std::vector<Operator> operators{};
  // The engine adds up gradients and runs hooks after a node has returned, on its behalf.
  Node last_node{};

  // The Python instruction that last allocated or freed, and that execution of it.
  std::optional<uint64_t> instruction{};
  CallId instruction_call = 0;

  // Tracing began in the middle of this caller's operator, whose inner operators would mislead.
  std::optional<uint64_t> partly_traced_caller{};

  uint64_t remembered_sequence = 0;
  uint64_t first_sequence_of_step = 0;  // known for the thread that ends the steps
  bool collecting_garbage = false;
  // Became a `.grad` in the last node. If a hook replaces it at once, it was only copied from.
  const void* new_gradient = nullptr;
};

}  // namespace rankmem::probe
