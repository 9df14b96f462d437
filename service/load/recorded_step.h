// A RecordedStep has what one step of a recording says, without the cuts that the recording's relay
// happened to make. A step that has a resync within it becomes two, since the numbers of texts,
// sites and allocations begin anew there.
//
// These are plain values, which exist only while a Script is being made.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "proto/wire/batch.h"

namespace rankmem::load {

// The new texts, sites and placement of one recorded batch.
struct Definitions {
  int event = 0;  // the first event of the step that may use them
  v1::Batch batch;
  size_t bytes = 0;  // of `batch` on the wire
};

struct RecordedStep {
  std::optional<v1::Checkpoint> resync{};
  uint64_t number = 0;
  uint64_t first_allocation = 0;  // the id that the step's first new allocation takes
  uint64_t next_allocation = 0;   // the same for the step after it
  int64_t start_ns = 0;
  std::vector<wire::Event> events{};  // their times do not decrease
  std::vector<Definitions> definitions{};
  std::optional<v1::Readings> readings{};  // the last ones

  bool finished() const { return !events.empty() && events.back().kind == v1::EVENT_KIND_END_STEP; }
  int64_t end_ns() const { return events.empty() ? start_ns : events.back().time_ns; }
};

// The batches must have passed CheckColumns. Those before the first resync, or between a missing
// batch and the next resync, cannot be read, and that resync counts their events as lost.
std::vector<RecordedStep> SplitIntoSteps(std::span<const v1::Batch> batches);

}  // namespace rankmem::load
