#include "aggregator/store/streams.h"

#include "aggregator/model/status_macros.h"
#include "aggregator/store/state_codec.h"
#include "proto/wire/batch.h"
#include "proto/wire/packed.h"

namespace rankmem::store {
namespace {

// The usual batch is nearly all columns, for which there is a faster way.
std::string Serialize(const rankmem::v1::Batch& batch) {
  using Columns = rankmem::v1::EventColumns;
  if (!wire::HasOnlyEvents(batch)) return batch.SerializeAsString();
  const Columns& events = batch.events();
  Columns times;
  times.set_base_time_ns(events.base_time_ns());
  times.set_time_unit_ns(events.time_unit_ns());
  std::string columns = times.SerializeAsString();
  wire::AppendColumn(columns, Columns::kKindsFieldNumber, events.kinds(), std::identity());
  wire::AppendColumn(columns, Columns::kTimeDeltasFieldNumber, events.time_deltas(),
                     std::identity());
  wire::AppendColumn(columns, Columns::kAllocationsFieldNumber, events.allocations(),
                     std::identity());
  wire::AppendColumn(columns, Columns::kSizesFieldNumber, events.sizes(), std::identity());
  wire::AppendColumn(columns, Columns::kSitesFieldNumber, events.sites(), std::identity());
  wire::AppendColumn(columns, Columns::kDevicesFieldNumber, events.devices(), std::identity());
  wire::AppendColumn(columns, Columns::kValuesFieldNumber, events.values(), std::identity());

  rankmem::v1::Batch rest;
  rest.set_sequence(batch.sequence());
  if (batch.has_readings()) *rest.mutable_readings() = batch.readings();
  std::string bytes = rest.SerializeAsString();
  wire::AppendField(bytes, rankmem::v1::Batch::kEventsFieldNumber, columns);
  return bytes;
}

}  // namespace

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
  const std::string bytes = Serialize(batch);
  RANKMEM_RETURN_IF_ERROR(
      db.Run("INSERT INTO journal VALUES (?, ?, x'', ?)", {stream, batch.sequence(), Blob{bytes}}));
  return bytes.size();
}

absl::Status SkipInJournal(Database& db, uint64_t stream, uint64_t since,
                           const JournalEntry& entry) {
  RANKMEM_RETURN_IF_ERROR(
      db.Run("DELETE FROM journal WHERE stream = ? AND sequence > ?", {stream, since}));
  return db.Run("INSERT INTO journal VALUES (?, ?, ?, ?)",
                {stream, entry.batch.sequence(), Blob{entry.skipped.SerializeAsString()},
                 Blob{entry.batch.SerializeAsString()}});
}

absl::Status ForgetStream(Database& db, uint64_t stream) {
  RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM journal WHERE stream = ?", {stream}));
  return db.Run("DELETE FROM streams WHERE stream = ?", {stream});
}

absl::StatusOr<std::optional<SavedStream>> ReadStream(Database& db, uint64_t stream,
                                                      SiteId site_count) {
  std::optional<SavedStream> saved;
  RANKMEM_RETURN_IF_ERROR(
      db.Each("SELECT state FROM streams WHERE stream = ?", {stream}, [&](Row row) {
        const std::string_view bytes = row.Bytes();
        if (auto state = DecodeState(bytes, site_count))
          saved = {*std::move(state), {}, bytes.size()};
      }));
  if (!saved) return saved;
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(db.Each(
      "SELECT skipped, batch FROM journal WHERE stream = ? ORDER BY sequence", {stream},
      [&](Row row) {
        JournalEntry& entry = saved->journal.emplace_back();
        sound &=
            entry.skipped.ParseFromString(row.Text()) && entry.batch.ParseFromString(row.Text());
        saved->journal_bytes += entry.batch.ByteSizeLong();
      }));
  if (!sound) saved.reset();
  return saved;
}

absl::StatusOr<std::vector<uint64_t>> InterruptedStreams(Database& db) {
  std::vector<uint64_t> streams;
  RANKMEM_RETURN_IF_ERROR(db.Each("SELECT DISTINCT stream FROM journal", {},
                                  [&](Row row) { streams.push_back(row.Number<uint64_t>()); }));
  return streams;
}

absl::StatusOr<std::optional<rankmem::v1::Hello>> ReadHello(Database& db, uint64_t stream) {
  std::optional<rankmem::v1::Hello> hello;
  RANKMEM_RETURN_IF_ERROR(
      db.Each("SELECT hello FROM streams WHERE stream = ?", {stream}, [&](Row row) {
        if (!hello.emplace().ParseFromString(row.Text())) hello.reset();
      }));
  return hello;
}

}  // namespace rankmem::store
