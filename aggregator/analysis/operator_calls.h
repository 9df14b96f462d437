#pragma once

#include <cstdint>
#include <vector>

#include "aggregator/model/chunk.h"

namespace rankmem {

// One call of an outermost operator. The numbers are indices into Chunk::allocations.
struct OperatorCall {
  SiteId site = 0;
  std::vector<uint32_t> reads{};   // every operand, also those that it changes
  std::vector<uint32_t> writes{};  // the operands that it changes in place
  std::vector<uint32_t> makes{};
};

// The calls of a traced chunk, in the order in which they ended. An operator that another one
// calls is part of that; one that is called from Python code inside another counts as outermost.
std::vector<OperatorCall> FindOperatorCalls(const Chunk& chunk, const SiteTable& sites);

}  // namespace rankmem
