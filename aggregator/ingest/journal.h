#pragma once

#include "aggregator/store/streams.h"

namespace rankmem {

// Keeps in the store what it takes to go on with one stream: a state, and the batches since.
class Journal {
 public:
  Journal(store::Database& db, int64_t attempt, v1::Hello hello)
      : db_(db), attempt_(attempt), hello_(std::move(hello)) {}

  // True until a state is saved, and when the journal has outgrown that. This bounds both the share
  // of the saving in the work, and the time that resuming takes.
  bool wants_state() const;
  // A journal that is no longer than its state is cheap to resume from, even for thousands of
  // ranks.
  bool is_short() const { return bytes_ <= state_bytes_; }
  bool has_state() const { return state_bytes_ > 0; }
  bool empty() const { return bytes_ == 0; }
  // The next batch does not follow from those before.
  void Break() { state_bytes_ = 0; }

  // Adds to what an earlier pipeline has left. No step may be skipped before one is appended whole.
  void GoOnFrom(const store::SavedStream& saved) {
    state_bytes_ = saved.state_bytes;
    bytes_ = saved.journal_bytes;
  }

  // Empties the journal.
  absl::Status Save(const RankState& state);
  // Notes that all up to `sequence` is in the state, and that the open step is not stored yet.
  absl::Status Mark(uint64_t sequence);
  // `held` says that its events are held back, and may yet turn out to be part of a skipped step.
  absl::Status Append(const v1::Batch& batch, bool held);
  // For the batch that has ended a skipped step. Any number of those in a row take one entry.
  absl::Status Skip(const v1::Batch& batch, const v1::Readings& readings,
                    store::v1::SkippedSteps step);

 private:
  store::Database& db_;
  int64_t attempt_;
  v1::Hello hello_;
  size_t state_bytes_ = 0;
  size_t bytes_ = 0;
  // The last entry that no skipped step can replace, the bytes up to it, and the steps skipped
  // since.
  uint64_t settled_sequence_ = 0;
  size_t settled_bytes_ = 0;
  uint64_t skipped_steps_ = 0;
};

}  // namespace rankmem
