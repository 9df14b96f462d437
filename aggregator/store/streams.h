// The tables that let a stream go on after a crash: its state at some batch, and a journal of the
// batches since. They are written in the transaction after which a batch is acknowledged.
#pragma once

#include <optional>
#include <vector>

#include "aggregator/model/rank_state.h"
#include "aggregator/store/database.h"
#include "rankmem/store/v1/store.pb.h"

namespace rankmem::store {

struct JournalEntry {
  rankmem::v1::Batch batch;
  v1::SkippedSteps skipped{};  // they end with the batch, which then has only their readings
};

// Empties the stream's journal, and returns the state's size. Its sites must have been written.
absl::StatusOr<size_t> WriteState(Database& db, int64_t attempt, const rankmem::v1::Hello& hello,
                                  const RankState& state);
// Returns the batch's size. Precondition: the stream has a state.
absl::StatusOr<size_t> AppendToJournal(Database& db, uint64_t stream,
                                       const rankmem::v1::Batch& batch);
// Replaces the entries after the batch `since` with one for the steps that have been skipped since.
absl::Status SkipInJournal(Database& db, uint64_t stream, uint64_t since,
                           const JournalEntry& entry);
absl::Status ForgetStream(Database& db, uint64_t stream);

struct SavedStream {
  RankState state;
  std::vector<JournalEntry> journal;
  size_t state_bytes = 0;
  size_t journal_bytes = 0;
};

// Nothing if the stream has no state, or a damaged one.
absl::StatusOr<std::optional<SavedStream>> ReadStream(Database& db, uint64_t stream,
                                                      SiteId site_count);

// The streams whose journal is not empty, as it is only while they are connected or after a crash.
absl::StatusOr<std::vector<uint64_t>> InterruptedStreams(Database& db);
// Nothing if the stream has ended, or its run is gone.
absl::StatusOr<std::optional<rankmem::v1::Hello>> ReadHello(Database& db, uint64_t stream);

}  // namespace rankmem::store
