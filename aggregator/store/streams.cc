#include "aggregator/store/streams.h"

#include "aggregator/model/status_macros.h"
#include "aggregator/store/state_codec.h"

namespace rankmem::store {

absl::StatusOr<size_t> WriteState(Database& db, int64_t attempt, const rankmem::v1::Hello& hello,
                                  const RankState& state) {
  const std::string bytes = EncodeState(state);
  RANKMEM_RETURN_IF_ERROR(ForgetStream(db, hello.stream_id()));
  RANKMEM_RETURN_IF_ERROR(
      db.Run("INSERT INTO streams VALUES (?, ?, ?, ?)",
             {hello.stream_id(), attempt, Blob{hello.SerializeAsString()}, Blob{bytes}}));
  return bytes.size();
}

absl::StatusOr<size_t> AppendToJournal(Database& db, uint64_t stream,
                                       const rankmem::v1::Batch& batch) {
  const std::string bytes = batch.SerializeAsString();
  RANKMEM_RETURN_IF_ERROR(
      db.Run("INSERT INTO journal VALUES (?, ?, ?)", {stream, batch.sequence(), Blob{bytes}}));
  return bytes.size();
}

absl::Status ForgetStream(Database& db, uint64_t stream) {
  RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM journal WHERE stream = ?", {stream}));
  return db.Run("DELETE FROM streams WHERE stream = ?", {stream});
}

absl::StatusOr<std::optional<SavedStream>> ReadStream(Database& db, uint64_t stream,
                                                      SiteId site_count) {
  std::optional<RankState> state;
  RANKMEM_RETURN_IF_ERROR(db.Each("SELECT state FROM streams WHERE stream = ?", {stream},
                                  [&](Row row) { state = DecodeState(row.Bytes(), site_count); }));
  std::vector<rankmem::v1::Batch> journal;
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(
      db.Each("SELECT batch FROM journal WHERE stream = ? ORDER BY sequence", {stream},
              [&](Row row) { sound &= journal.emplace_back().ParseFromString(row.Text()); }));
  if (!state || !sound) return std::nullopt;
  return SavedStream{*std::move(state), std::move(journal)};
}

absl::StatusOr<std::vector<rankmem::v1::Hello>> InterruptedStreams(Database& db) {
  std::vector<rankmem::v1::Hello> hellos;
  RANKMEM_RETURN_IF_ERROR(db.Each(
      "SELECT hello FROM streams WHERE stream IN (SELECT stream FROM journal)", {}, [&](Row row) {
        if (!hellos.emplace_back().ParseFromString(row.Text())) hellos.pop_back();
      }));
  return hellos;
}

}  // namespace rankmem::store
