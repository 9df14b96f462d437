// RepeatDetector recognises a step whose events equal the previous step's, so that the step need
// not be analysed again. Such a step is called "skipped", but only its analysis is skipped: it is
// stored like any other, with its own times and the results of the analysed step that it repeats.
//
// The relay (transport::RepeatEncoder) sends only the times of a repeating step, and the detector
// holds them back until the step ends. It rebuilds the events of the first such step, and has them
// analysed. If that step leaves the live allocations as it found them, each equal step after it
// must have the same results, and is skipped. All other steps are analysed in full.
// docs/architecture.md has a worked example.
//
// A RankAnalyzer owns the detector, and calls it from one thread at a time.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "aggregator/analysis/allocation_tracker.h"
#include "aggregator/model/analysed_step.h"
#include "proto/wire/pattern.h"

namespace rankmem {

// What the earlier batches of a connection have defined for its later ones. The owner of the
// connection keeps one for it, and passes it along with each batch.
class ConnectionContext {
  friend class RepeatDetector;
  std::shared_ptr<const wire::Pattern> pattern_;
};

// How a rank's journal has to change after a batch.
struct JournalUpdate {
  enum class Kind : uint8_t {
    kAppend,       // Add an entry. It makes the provisional entries before it permanent.
    kProvisional,  // Add an entry that a later one may replace.
    kReplace,      // Put one provisional entry in the place of all that are provisional.
  };

  Kind kind = Kind::kAppend;
  std::optional<JournalEntry> entry{};  // If this is absent, the entry is the batch itself.
};

// A step that was skipped, because it has the events of an earlier one at other times.
struct RepeatedStep {
  uint64_t step = 0;
  int64_t end_ns = 0;
  const Chunk& after;  // has the readings that were taken at the step's end
  SharedDetail detail;

  // Turns `summary`, which has the figures of the step before, into those of this step.
  AnalysedStep Share(StepSummary& summary, int64_t clock_offset_ns) const;
};

class RepeatDetector {
 public:
  using ChunkSink = AllocationTracker::Sink;
  using RepeatSink = absl::FunctionRef<absl::Status(const RepeatedStep&)>;

  RepeatDetector(AllocationTracker& tracker, RunTables& tables)
      : tracker_(tracker), tables_(tables) {}

  // Does the work of AllocationTracker::Apply, but passes each skipped step to `repeat_sink`.
  absl::Status Apply(const v1::Batch& batch, ConnectionContext& connection, ChunkSink chunk_sink,
                     RepeatSink repeat_sink);
  // Enters the batch's pattern, if it has one, in `connection`. Apply does this too.
  absl::Status ReadPattern(const v1::Batch& batch, ConnectionContext& connection);
  // Gives the tracker the events that are held back. Their step can then no longer be skipped.
  absl::Status Flush();
  // Returns a copy of the tracker that has had the events that are held back.
  AllocationTracker CopyTracker() const;

  // See RankAnalyzer. Save flushes, and returns the pattern. Any number of skipped steps in a row
  // take one entry of the journal.
  std::string Save();
  JournalUpdate JournalUpdateFor(const v1::Batch& applied);
  absl::Status Restore(const std::string& pattern, std::span<const JournalEntry> journal,
                       ChunkSink chunk_sink);

  bool holds_events() const { return held_.has_value(); }
  // The step in progress equals the original so far, and will be skipped if it goes on like that.
  bool is_repeating() const { return held_ && original_; }
  int64_t latest_event_ns() const { return held_ ? held_end_ns_ : tracker_.open_chunk().end_ns; }

 private:
  // The last analysed step, while equal steps after it can be skipped.
  struct Original {
    uint64_t step = 0;
    store::v1::SkippedSteps effect{};  // of skipping one step
    std::vector<uint32_t> unlogged_events{};
    std::vector<uint32_t> gpus{};  // those with readings, which each have a summary
  };

  // Returns false if the repetition does not continue those that are held, or begin a step.
  bool Hold(const v1::Repetition& repetition, int64_t end_ns);
  absl::Status EndStep(ChunkSink chunk_sink, RepeatSink repeat_sink);
  // Analyses a whole step, and makes it the original if equal steps after it can be skipped.
  absl::Status AnalyseAndCompare(const v1::Timing& timing, ChunkSink chunk_sink);
  v1::Batch Expand(size_t first, const v1::Timing& timing) const;

  AllocationTracker& tracker_;
  RunTables& tables_;
  std::shared_ptr<const wire::Pattern> pattern_;
  std::optional<v1::Timing> held_;  // the times of the pattern's first events
  int64_t held_end_ns_ = 0;
  std::optional<Original> original_;

  bool journal_lacks_pattern_ = false;
  bool skipped_last_batch_ = false;
  uint64_t skipped_in_a_row_ = 0;  // since the journal's last permanent entry
};

}  // namespace rankmem
