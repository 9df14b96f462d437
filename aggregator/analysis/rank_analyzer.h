// RankAnalyzer is the entry to analysis: one rank's batches go in, and analysed steps come out.
//
//   batch -> RepeatDetector -> AllocationTracker -> Categorizer -> Summarize -> AnalysedStep
//
// Analysis has no store, no clock and no thread, so the same batches always give the same steps,
// however the events were cut into batches. Each RankStream owns one analyzer, and uses it from one
// thread at a time. The analyzers of a run share its RunTables, and may run at the same time.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <span>
#include <string>
#include <utility>
#include <vector>

#include "aggregator/analysis/allocation_tracker.h"
#include "aggregator/analysis/categorizer.h"
#include "aggregator/analysis/repeat_detector.h"
#include "aggregator/model/analysed_step.h"

namespace rankmem {

class RankAnalyzer {
 public:
  // Receives each step. Steps are passed one by one because each refers to all live allocations,
  // which would otherwise be copied for every step of a batch.
  using Sink = absl::FunctionRef<absl::Status(const AnalysedStep&)>;

  // Every summary starts as a copy of `identity`, which has the attempt, the rank and the host.
  // Files below `library_paths` are not the user's own code. `tables` must outlive the analyzer.
  RankAnalyzer(RunTables& tables, v1::Step identity, std::vector<std::string> library_paths);

  // Analyses the rank's next batch. `clock_offset_ns` takes the rank's times to the aggregator's.
  // A batch that contradicts itself or earlier ones is an InvalidArgumentError.
  absl::Status Apply(const v1::Batch& batch, ConnectionContext& connection, int64_t clock_offset_ns,
                     Sink sink);
  // Takes note of a batch that was applied before, and is now sent again over `connection`.
  absl::Status NoteDuplicate(const v1::Batch& batch, ConnectionContext& connection);
  // Marks the step in progress as incomplete, and ignores events until the next resync.
  void NoteMissingBatches();

  // Passes on the step in progress as far as it has come, if there is one. This changes nothing, so
  // the step's final figures do not depend on when somebody looked.
  absl::Status Preview(int64_t clock_offset_ns, Sink sink) const;

  // A saved state, and a journal with an update for each batch since, let a new analyzer go on
  // where this one is.
  RankState Save();
  JournalUpdate JournalUpdateFor(const v1::Batch& applied) {
    return repeats_.JournalUpdateFor(applied);
  }
  // Precondition: the analyzer is new. After an error it is of no further use.
  absl::Status Restore(RankState state, std::span<const JournalEntry> journal);

  bool has_begun() const { return tracker_.has_open_chunk(); }
  uint64_t step_in_progress() const { return tracker_.open_chunk().step; }
  bool in_sync() const { return tracker_.in_sync(); }
  bool is_between_steps() const { return tracker_.at_step_start() && !repeats_.holds_events(); }
  // While the step in progress repeats the one before, returns how long that one took, and else 0.
  int64_t ExpectedDurationNs() const;
  // The rank's clock at its latest event.
  int64_t latest_event_ns() const { return repeats_.latest_event_ns(); }
  AllocationTracker::Counts counts() const { return tracker_.counts(); }

 private:
  // Categorizes `chunk`, extends `step` by it, and passes the result to `sink`.
  absl::Status Analyse(Chunk& chunk, const MemberChanges& member_changes, Categorizer& categorizer,
                       StepSummary& step, int64_t clock_offset_ns, Sink sink) const;
  absl::Status CloseChunk(Chunk& chunk, int64_t clock_offset_ns, Sink sink);

  RunTables& tables_;
  v1::Step identity_;
  AllocationTracker tracker_;
  RepeatDetector repeats_{tracker_, tables_};
  Categorizer categorizer_;
  StepSummary step_;      // covers the closed chunks of the step in progress
  uint32_t chunks_ = 0;   // the number of those chunks
  StepSummary finished_;  // the figures of the last finished step
};

}  // namespace rankmem
