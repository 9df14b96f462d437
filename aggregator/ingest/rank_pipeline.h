#pragma once

#include <memory>

#include "aggregator/categorize/categorizer.h"
#include "aggregator/ingest/live_board.h"
#include "aggregator/merge/clock_offset.h"
#include "aggregator/replay/replay.h"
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

// Takes one rank's batches through replay and categories into the store and onto the board. Its
// owner opens and commits the transactions.
class RankPipeline {
 public:
  // A longer gap in a rank's steps is not filled with placeholders.
  static constexpr uint64_t kMaxLostSteps = 100'000;

  RankPipeline(store::Database& db, LiveBoard& board, store::Enrolment enrolment,
               const v1::Hello& hello, std::shared_ptr<RunSites> sites,
               std::shared_ptr<ClockOffset> clock);

  // Ignores a batch that it has had already. An InvalidArgumentError is the rank's fault; any other
  // is the store's.
  absl::Status Apply(const v1::Batch& batch, int64_t now_ns);

  // Stores the step in progress as far as it has come, if that is further than the last time.
  absl::Status StoreOpenStep(int64_t now_ns);

  void SetConnected(bool connected, int64_t now_ns);

  const store::Attempt& attempt() const { return attempt_; }
  uint32_t rank() const { return row_.description.rank(); }
  ClockOffset& clock() { return *clock_; }
  uint64_t open_step() const { return row_.steps; }
  uint64_t sequence() const { return row_.sequence; }
  bool ended() const { return row_.description.ending() != v1::ENDING_UNSPECIFIED; }
  bool needs_checkpoint() const { return !replay_.synchronized() && row_.sequence > 0 && !ended(); }
  int64_t last_stored_ns() const { return last_stored_ns_; }

 private:
  // Such a rank is history, and stays off the board.
  bool imported() const { return identity_.has_provenance(); }
  absl::Status CloseSegment(Segment& segment, int64_t now_ns);
  // Extends `step` by the categorized `segment`, and writes both.
  absl::Status Store(const Segment& segment, StepSummary& step, bool closed, int64_t now_ns);
  absl::Status MarkLostSteps(uint64_t up_to, int64_t time_ns);
  store::StepKey KeyOf(uint64_t step) const { return {attempt_.id, step, rank()}; }

  store::Database& db_;
  LiveBoard& board_;
  store::Attempt attempt_;
  store::RankRow row_;
  const v1::Rank enrolled_;  // with the counts from before this pipeline
  v1::Step identity_;
  std::shared_ptr<RunSites> sites_;
  std::shared_ptr<ClockOffset> clock_;
  Replay replay_;
  Categorizer categorizer_;

  // The closed segments of the step in progress.
  StepSummary step_;
  uint32_t segments_ = 0;
  bool has_steps_;
  bool open_step_changed_ = false;
  int64_t last_stored_ns_ = 0;
};

}  // namespace rankmem
