// FindOperatorCalls turns the events of a traced step into a list of operator calls, each with the
// allocations that it reads, writes and makes. Data flow is followed along that list. The function
// keeps no state, and runs on the Categorizer's thread.
#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <vector>

#include "aggregator/model/chunk.h"

namespace rankmem {

// An OperatorCall is one call of an outermost operator. Its lists hold indices into
// Chunk::allocations.
struct OperatorCall {
  using List = absl::InlinedVector<uint32_t, 4>;

  SiteId site = 0;
  List reads{};   // every operand, also those that it changes
  List writes{};  // the operands that it changes in place
  List makes{};
};

// Returns the calls in the order in which they ended. An operator that another operator calls
// directly is part of that call. One that is called from Python code inside another operator counts
// as outermost.
std::vector<OperatorCall> FindOperatorCalls(const Chunk& chunk, const SiteTable& sites);

}  // namespace rankmem
