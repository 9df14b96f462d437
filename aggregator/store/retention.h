// Keeps the store within its limits, and deletes runs.
#pragma once

#include <cstdint>
#include <set>
#include <vector>

#include "aggregator/store/database.h"

namespace rankmem::store {

struct Retention {
  uint64_t max_bytes = uint64_t{10} << 30U;
  int64_t max_age_ns = int64_t{90} * 86'400'000'000'000;
};

// Has the step's detail outlast that of ordinary steps, on all ranks.
absl::Status MarkNotable(Database& db, int64_t attempt, uint64_t step, bool traced);
// The latest first.
absl::StatusOr<std::vector<uint64_t>> LatestTracedSteps(Database& db, int64_t attempt,
                                                        size_t count);

// Deletes the attempts that have been silent for too long, and then what is worth least until the
// store is small enough; docs/reliability.md has the order. One call does a bounded part of that.
// The attempts that are `live` lose old steps at most.
absl::Status Thin(Database& db, const Retention& retention, const std::set<int64_t>& live,
                  int64_t now_ns);

// Returns how many attempts it had.
absl::StatusOr<uint32_t> DeleteRun(Database& db, int64_t run);

}  // namespace rankmem::store
