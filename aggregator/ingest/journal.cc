#include "aggregator/ingest/journal.h"

#include <algorithm>

#include "aggregator/model/status_macros.h"

namespace rankmem {

bool Journal::wants_state() const {
  constexpr size_t kJournalPerState = 16;
  constexpr size_t kMinBytes = size_t{1} << 20U;
  return !has_state() || bytes_ > std::max(kMinBytes, kJournalPerState * state_bytes_);
}

absl::Status Journal::Save(const RankState& state) {
  RANKMEM_ASSIGN_OR_RETURN(state_bytes_, store::WriteState(db_, attempt_, hello_, state));
  bytes_ = settled_bytes_ = settled_sequence_ = skipped_steps_ = 0;
  return absl::OkStatus();
}

absl::Status Journal::Mark(uint64_t sequence) {
  v1::Batch mark;
  mark.set_sequence(sequence);
  return Append(mark, /*held=*/false);
}

absl::Status Journal::Append(const v1::Batch& batch, bool held) {
  RANKMEM_ASSIGN_OR_RETURN(const size_t bytes,
                           store::AppendToJournal(db_, hello_.stream_id(), batch));
  bytes_ += bytes;
  if (held) return absl::OkStatus();
  settled_sequence_ = batch.sequence();
  settled_bytes_ = bytes_;
  skipped_steps_ = 0;
  return absl::OkStatus();
}

absl::Status Journal::Skip(const v1::Batch& batch, const v1::Readings& readings,
                           store::v1::SkippedSteps step) {
  store::JournalEntry entry{{}, std::move(step)};
  entry.skipped.set_steps(++skipped_steps_);
  entry.batch.set_sequence(batch.sequence());
  *entry.batch.mutable_readings() = readings;
  bytes_ = settled_bytes_ + 1;
  return store::SkipInJournal(db_, hello_.stream_id(), settled_sequence_, entry);
}

}  // namespace rankmem
