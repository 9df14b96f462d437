// GenerateLoad load-tests an aggregator: it sends a recording as if it came from any number of
// ranks, and measures how fast the steps are stored. As in a real job, all ranks start together,
// and their steps go on at the chosen pace whether or not the aggregator keeps up.
//
// `rankmem replay` calls it from the main thread. It owns the ranks until it returns, and runs all
// of them on the caller's thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <span>

#include "service/load/replayed_rank.h"

namespace rankmem::load {

struct RecordedRank {
  v1::Hello hello;
  Script script;
};

struct LoadOptions {
  ReplayedRank::Plan plan;
  std::string run;
  uint32_t ranks = 1;
  int64_t duration_ns = 0;  // from when all have warmed up; 0 for as long as the scripts last
  int64_t timeout_ns = 0;   // for everything
};

struct LoadResult {
  Totals totals;           // If all ranks have caught up, its lag is the longest since then.
  int64_t warm_up_ns = 0;  // until the last rank had warmed up
  std::optional<int64_t> catch_up_ns;  // until the last had caught up, if it did
  int64_t total_ns = 0;
};

// Rank r plays the script of `recorded[r % recorded.size()]`. `progress` is told the fraction of
// the ranks that has warmed up. Returns when everything is stored.
absl::StatusOr<LoadResult> GenerateLoad(const LoadOptions& options,
                                        std::span<const RecordedRank> recorded,
                                        absl::FunctionRef<void(double)> progress);

}  // namespace rankmem::load
