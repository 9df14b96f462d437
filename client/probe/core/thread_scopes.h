// ThreadScopes lists the scopes that one thread has entered and not yet left: `record_function`
// annotations, an autograd node and operators. Together with the thread's Python frames, they make
// up the site of an allocation.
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
    uint32_t column = 0;                // marks a tag; see FRAME_KIND_ANNOTATION
    std::vector<uint64_t> frame_ids{};  // the Python stack when it began
  };

  // This is where the thread was in backward when it was last seen.
  struct Node {
    BackwardPosition position{};
    NodeFacts facts{};
    uint64_t name_hash = 0;
    CallId call = 0;
    bool followed = true;                        // see Libtorch::FollowPass
    std::optional<ring::SiteId> forward_site{};  // found when it is first needed
  };

  struct Operator {
    ScopeHandle handle = nullptr;
    ring::TextId name = 0;
    uint64_t caller = 0;  // equal for an operator and those that it calls itself
    CallId call = 0;
    ring::SiteId site = 0;  // set if it is traced
    bool unwraps =
        false;  // It was given a tensor subclass, and calls operators on what that wraps.
    // This is set if an operand's graph is from an earlier step. It is the number that the thread's
    // next node had when the operator began.
    std::optional<uint64_t> sequence_before{};
    // Unless another operator has called it, this is the id of the first allocation that it makes.
    uint64_t first_result = UINT64_MAX;
  };

  uint16_t index = 0;
  uint64_t autograd_id = 0;  // see NodeNumber

  std::vector<Annotation> annotations{};
  std::vector<Operator> operators{};
  Node node{};
  // This is the forward site of the node that allocated last. It stands in where there is none: for
  // the nodes that store gradients, and for the callbacks that end a pass.
  ring::SiteId last_forward_site = 0;

  // These are the Python instruction that last allocated or freed, and that execution of it.
  std::optional<uint64_t> instruction{};
  CallId instruction_call = 0;

  // Tracing began in the middle of this caller's operator, whose inner operators would mislead.
  std::optional<uint64_t> partly_traced_caller{};

  uint64_t remembered_sequence = 0;
  uint64_t first_sequence_of_step = 0;  // known for the thread that ends the steps
  bool collecting_garbage = false;
};

}  // namespace rankmem::probe
