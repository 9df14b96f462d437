// AnalysedStep is the result of analysis: one step of one rank, with its figures and its detail.
// Ingest hands it to the history and to the live view. It refers to data that the analyzer owns,
// and is valid only during the call that receives it.
#pragma once

#include <cstdint>
#include <span>
#include <variant>

#include "aggregator/model/chunk.h"
#include "aggregator/model/groups.h"
#include "aggregator/model/step_summary.h"

namespace rankmem {

// OwnDetail is the step's newest chunk of events, with categories.
struct OwnDetail {
  const Chunk& chunk;
  uint32_t chunk_number = 0;  // counts from 0 in each step
  const MemberChanges& member_changes;
};

// SharedDetail says that the step has the same events and the same peak as an earlier step, and
// that only its times are its own. Every step between the two shares that detail as well.
struct SharedDetail {
  uint64_t source_step = 0;
  int64_t start_ns = 0;
  const v1::Timing& timing;  // has a time for each event that the rank sent
  // The positions in `timing` of the events that a chunk does not list, such as a switch of thread.
  std::span<const uint32_t> unlogged_events;
};

// A step that has several chunks, or is looked at before it ends, is reported several times. Each
// report replaces the figures of the one before.
struct AnalysedStep {
  uint64_t number = 0;
  bool lost_events = false;
  int64_t clock_offset_ns = 0;  // was added to the rank's clock for the times in the summaries
  const StepSummary& summary;   // covers the step so far
  const StepSummary& latest;    // covers the newest chunk alone
  std::variant<OwnDetail, SharedDetail> detail;

  bool finished() const { return summary.at(kCpu).step.finished(); }
  bool traced() const { return summary.at(kCpu).step.traced(); }
};

}  // namespace rankmem
