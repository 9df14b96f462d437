// The tables of the streams that have not ended: their states and their journals.

#include "aggregator/history/sqlite/connection.h"
#include "aggregator/history/state_codec.h"
#include "aggregator/model/status_macros.h"

namespace rankmem::history::sqlite {

absl::StatusOr<size_t> Connection::WriteState(int64_t attempt, const v1::Hello& hello,
                                              const RankState& state) {
  const std::string bytes = EncodeState(state);
  RANKMEM_RETURN_IF_ERROR(ForgetStream(hello.stream_id()));
  RANKMEM_RETURN_IF_ERROR(
      db_.Run("INSERT INTO streams VALUES (?, ?, ?, ?)",
              {hello.stream_id(), attempt, Blob{hello.SerializeAsString()}, Blob{bytes}}));
  return bytes.size();
}

absl::StatusOr<size_t> Connection::AppendToJournal(uint64_t stream, const v1::Batch& batch,
                                                   const store::v1::SkippedSteps& skipped) {
  const std::string bytes = batch.SerializeAsString();
  RANKMEM_RETURN_IF_ERROR(
      db_.Run("INSERT OR REPLACE INTO journal VALUES (?, ?, ?, ?)",
              {stream, batch.sequence(), Blob{skipped.SerializeAsString()}, Blob{bytes}}));
  return bytes.size();
}

absl::Status Connection::TruncateJournal(uint64_t stream, uint64_t sequence) {
  return db_.Run("DELETE FROM journal WHERE stream = ? AND sequence > ?", {stream, sequence});
}

absl::Status Connection::ForgetStream(uint64_t stream) {
  RANKMEM_RETURN_IF_ERROR(db_.Run("DELETE FROM journal WHERE stream = ?", {stream}));
  return db_.Run("DELETE FROM streams WHERE stream = ?", {stream});
}

absl::StatusOr<std::optional<SavedStream>> Connection::ReadStream(const RankRecord& rank,
                                                                  SiteId site_count) {
  std::optional<std::string> bytes;
  RANKMEM_RETURN_IF_ERROR(db_.Each("SELECT state FROM streams WHERE stream = ? AND attempt = ?",
                                   {rank.stream, rank.attempt},
                                   [&](Row row) { bytes = row.Text(); }));
  if (!bytes) return std::nullopt;
  std::optional<RankState> state = DecodeState(*bytes, site_count);
  if (!state) return absl::DataLossError("the saved state is damaged");

  SavedStream saved{*std::move(state), {}, bytes->size()};
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(
      db_.Each("SELECT skipped, batch, sequence FROM journal WHERE stream = ? ORDER BY sequence",
               {rank.stream}, [&](Row row) {
                 JournalEntry& entry = saved.journal.emplace_back();
                 sound &= entry.skipped.ParseFromString(row.Text()) &&
                          entry.batch.ParseFromString(row.Text()) &&
                          entry.batch.sequence() == row.Number<uint64_t>();
                 saved.journal_bytes += entry.batch.ByteSizeLong();
               }));
  if (!sound) return absl::DataLossError("the journal is damaged");
  return saved;
}

absl::StatusOr<std::vector<uint64_t>> Connection::InterruptedStreams() {
  std::vector<uint64_t> streams;
  RANKMEM_RETURN_IF_ERROR(db_.Each("SELECT DISTINCT stream FROM journal", {},
                                   [&](Row row) { streams.push_back(row.Number<uint64_t>()); }));
  return streams;
}

absl::StatusOr<std::optional<v1::Hello>> Connection::ReadHello(uint64_t stream) {
  std::optional<std::string> bytes;
  RANKMEM_RETURN_IF_ERROR(
      db_.Each("SELECT hello FROM streams JOIN ranks USING (stream, attempt) WHERE stream = ?",
               {stream}, [&](Row row) { bytes = row.Text(); }));
  if (!bytes) return std::nullopt;
  v1::Hello hello;
  if (!hello.ParseFromString(*bytes) || hello.stream_id() != stream)
    return absl::DataLossError("the stored Hello is damaged");
  return hello;
}

}  // namespace rankmem::history::sqlite
