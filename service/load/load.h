#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <span>

#include "service/load/player.h"

namespace rankmem::load {

// A recorded rank.
struct Part {
  v1::Hello hello;
  Script script;
};

struct Load {
  Player::Plan plan;
  std::string run;
  uint32_t ranks = 1;
  int64_t duration_ns = 0;  // from when all have joined; 0 for as long as the scripts go
  int64_t timeout_ns = 0;   // for everything
};

struct Outcome {
  Tally tally;
  int64_t joining_ns = 0;  // until the last rank was past its first steps
  int64_t total_ns = 0;
};

// Has each rank play one of the parts, in turn, and returns when all is stored. Ranks join a few at
// a time. `progress` is told the share of them that have.
absl::StatusOr<Outcome> Play(const Load& load, std::span<const Part> parts,
                             absl::FunctionRef<void(double)> progress);

}  // namespace rankmem::load
