// These structs are the rows and keys that the history's interface (history.h) takes and returns. A
// "record" here is one stored row, and has nothing to do with a recording file.
//
// They are plain values that refer to nothing in the history. The caller owns its copies, and may
// pass them to any thread.
#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/model/attempt.h"
#include "aggregator/model/device.h"
#include "aggregator/model/rank_state.h"
#include "rankmem/v1/figures.pb.h"

namespace rankmem::history {

inline constexpr uint64_t kLastStep = std::numeric_limits<int64_t>::max();

// One rank of one attempt, and how far its stream has come.
struct RankRecord {
  int64_t attempt = 0;
  uint64_t stream = 0;
  std::string clock;      // Ranks that have the same value read the same clock.
  uint64_t sequence = 0;  // the number of the last batch that was applied
  uint64_t steps = 0;     // the number of the first step that is not finished
  uint64_t cpu_peak_bytes = 0;
  uint64_t gpu_peak_bytes = 0;
  Device gpu_of_peak = kCpu;
  int64_t heard_ns = 0;  // when the last batch arrived
  v1::Rank description;
};

// The place of a stream in the history.
struct Registration {
  Attempt attempt;
  RankRecord rank;
};

struct StepKey {
  int64_t attempt = 0;
  uint64_t step = 0;
  uint32_t rank = 0;
};

// The figures of one step of one rank on one device.
struct StepRecord {
  StepKey key;
  Device device = kCpu;
  int64_t clock_offset_ns = 0;  // was added to the rank's clock for the times in the summary
  v1::Step summary;
};

// The same, reduced to the peak.
struct PeakRecord {
  uint64_t step = 0;
  uint32_t rank = 0;
  Device device = kCpu;
  uint64_t bytes = 0;
};

// Selects records of one attempt. The ranges include both of their ends.
struct StepFilter {
  int64_t attempt = 0;
  uint64_t first_step = 0;
  uint64_t last_step = kLastStep;
  std::optional<uint32_t> rank{};
  DeviceRange devices{};
  // For paging: within `first_step`, the records before this rank and device are left out.
  uint32_t first_rank = 0;
  uint32_t first_device = 0;
};

// What it takes to go on with a stream that has not ended.
struct SavedStream {
  RankState state;
  std::vector<JournalEntry> journal;
  size_t state_bytes = 0;
  size_t journal_bytes = 0;
};

}  // namespace rankmem::history
