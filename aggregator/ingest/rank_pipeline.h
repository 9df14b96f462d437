#pragma once

#include <memory>

#include "aggregator/categorize/categorizer.h"
#include "aggregator/ingest/journal.h"
#include "aggregator/ingest/live_board.h"
#include "aggregator/ingest/pattern_pool.h"
#include "aggregator/merge/clock_offset.h"
#include "aggregator/replay/repeats.h"
#include "aggregator/store/runs.h"
#include "aggregator/store/steps.h"

namespace rankmem {

// The sites that all ranks of a run share.
struct RunSites {
  explicit RunSites(SiteTable stored) : table(std::move(stored)), stored_count(table.size()) {}
  RunSites(const RunSites&) = delete;
  RunSites& operator=(const RunSites&) = delete;

  SiteTable table;
  SiteTraitsTable traits{table};
  SiteId stored_count;
};

// Takes one rank's batches through replay and categories into the store and onto the board. After
// each, the store holds enough for another pipeline to go on from there with the same results. Its
// owner opens and commits the transactions.
class RankPipeline {
 public:
  // A longer gap in a rank's steps is not filled with placeholders.
  static constexpr uint64_t kMaxLostSteps = 100'000;

  RankPipeline(store::Database& db, LiveBoard& board, store::Enrolment enrolment,
               const v1::Hello& hello, std::shared_ptr<RunSites> sites,
               std::shared_ptr<ClockOffset> clock);

  // Takes up where the stream's last pipeline was. Call it first.
  absl::Status Resume(PatternPool& patterns);

  // Ignores a batch that it has had already. An InvalidArgumentError is the rank's fault, and the
  // stream's end; any other is the store's. `pattern` is that of the batch's connection, or null.
  absl::Status Apply(const v1::Batch& batch, const std::shared_ptr<const wire::Pattern>& pattern,
                     int64_t now_ns);

  // Stores the step in progress as far as it has come, if that is further than the last time.
  absl::Status StoreOpenStep(int64_t now_ns);
  // Does that, and leaves nothing in the journal. The pipeline can go on, or be dropped.
  absl::Status Suspend(int64_t now_ns);

  // Stores when the connection was lost; 0 once it is back.
  absl::Status NoteSilence(int64_t since_ns);
  void SetConnected(bool connected, int64_t now_ns);

  const store::Attempt& attempt() const { return attempt_; }
  uint32_t rank() const { return row_.description.rank(); }
  ClockOffset& clock() { return *clock_; }
  uint64_t open_step() const { return row_.steps; }
  uint64_t sequence() const { return row_.sequence; }
  bool ended() const { return row_.description.ending() != v1::ENDING_UNSPECIFIED; }
  bool needs_checkpoint() const { return !replay_.following() && row_.sequence > 0 && !ended(); }
  bool is_between_steps() const { return replay_.at_step_start() && !repeats_.holds_events(); }
  int64_t last_stored_ns() const { return last_stored_ns_; }

 private:
  // Such a rank is history. It stays off the board, and is sent again rather than resumed.
  bool imported() const { return identity_.has_provenance(); }

  void NoteEnding(const v1::Batch& batch, int64_t now_ns);
  absl::Status Redo(const store::JournalEntry& entry, PatternPool& patterns);
  absl::Status Follow(const v1::Batch& batch, const std::shared_ptr<const wire::Pattern>& pattern,
                      int64_t now_ns);
  absl::Status Remember(const v1::Batch& batch, bool new_pattern);
  absl::Status SaveState();
  absl::Status StoreSites();

  // Categorizes `segment`, adds it to `step_`, and returns its own summary.
  StepSummary Analyse(Segment& segment, Categorizer& categorizer, StepSummary& step) const;
  // Without a time, it repeats what an earlier pipeline has stored already.
  absl::Status CloseSegment(Segment& segment, std::optional<int64_t> now_ns);
  absl::Status Store(const Segment& segment, const StepSummary& step, int64_t now_ns);
  absl::Status StoreRepeat(const RepeatedStep& repeat, int64_t now_ns);
  absl::Status MarkLostSteps(uint64_t up_to, int64_t time_ns);
  store::StepKey KeyOf(uint64_t step) const { return {attempt_.id, step, rank()}; }

  store::Database& db_;
  LiveBoard& board_;
  store::Attempt attempt_;
  store::RankRow row_;
  v1::Step identity_;
  std::shared_ptr<RunSites> sites_;
  std::shared_ptr<ClockOffset> clock_;
  Replay replay_;
  Repeats repeats_{replay_};
  Journal journal_;
  Categorizer categorizer_;

  // The closed segments of the step in progress.
  StepSummary step_;
  uint32_t segments_ = 0;
  bool has_steps_;
  bool open_step_changed_ = false;
  int64_t last_stored_ns_ = 0;

  StepSummary last_step_;  // the figures of the last finished one, for those that repeat it
  std::optional<uint64_t> stored_original_;
  std::optional<store::v1::SkippedSteps> skipped_;  // by the batch in hand
};

}  // namespace rankmem
