// The tables of a step's detail: the parts of its peak, and its events. A step that shares the
// detail of an earlier one has a row in `repeats`, and that earlier step has one in `originals`.

#include <fmt/format.h>

#include "aggregator/history/codec.h"
#include "aggregator/history/sqlite/connection.h"
#include "aggregator/model/status_macros.h"

namespace rankmem::history::sqlite {
namespace {

// The step whose rows have the detail of another, and the times of that other step.
struct Source {
  StepKey key;
  std::optional<SharedTimes> times{};  // absent if the detail is the step's own
};

absl::StatusOr<Source> FindSource(Database& db, const StepKey& key) {
  Source source{key};
  RANKMEM_RETURN_IF_ERROR(db.Each(
      "SELECT o.step, start_ns, timing, layout FROM repeats AS r CROSS JOIN originals AS o "
      "WHERE r.attempt = ?1 AND r.step = ?2 AND r.rank = ?3 AND o.attempt = ?1 AND o.rank = ?3 AND "
      "o.step = (SELECT max(step) FROM originals WHERE attempt = ?1 AND rank = ?3 AND step < ?2)",
      {key.attempt, key.step, key.rank}, [&](Row row) {
        source = {{key.attempt, row.Number<uint64_t>(), key.rank},
                  SharedTimes{row.Number(), row.Text(), row.Text()}};
      }));
  return source;
}

absl::StatusOr<std::vector<Chunk>> ReadOwnChunks(Database& db, const StepKey& key,
                                                 SiteId site_count) {
  std::vector<Chunk> chunks;
  absl::Status status;
  size_t events = 0;
  RANKMEM_RETURN_IF_ERROR(db.Each(
      "SELECT detail FROM segments WHERE attempt = ? AND step = ? AND rank = ? ORDER BY number",
      {key.attempt, key.step, key.rank}, [&](Row row) {
        if (events > kMaxEventsInAQuery) {
          status =
              absl::ResourceExhaustedError(fmt::format("step {} has more events than one query may "
                                                       "read ({}); call rankmem.step() more often",
                                                       key.step, kMaxEventsInAQuery));
          return;
        }
        absl::StatusOr<Chunk> chunk = DecodeChunk(row.Bytes(), site_count);
        if (chunk.ok()) events += chunk->events.size() + chunk->carried;
        status.Update(chunk.status());
        if (chunk.ok()) chunks.push_back(*std::move(chunk));
      }));
  RANKMEM_RETURN_IF_ERROR(status);
  return chunks;
}

absl::Status WriteDetail(Database& db, const StepKey& key, const StepSummary& summary,
                         const OwnDetail& detail) {
  for (const auto& [device, of_device] : summary) {
    RANKMEM_RETURN_IF_ERROR(
        db.Run("INSERT OR REPLACE INTO peaks VALUES (?, ?, ?, ?, ?)",
               {key.attempt, key.step, key.rank, device, Blob{EncodeParts(of_device.parts)}}));
  }
  return db.Run(
      "INSERT OR REPLACE INTO segments VALUES (?, ?, ?, ?, ?)",
      {key.attempt, key.step, key.rank, detail.chunk_number, Blob{EncodeChunk(detail.chunk)}});
}

absl::Status WriteDetail(Database& db, const StepKey& key, const StepSummary& /*summary*/,
                         const SharedDetail& detail) {
  if (key.step == detail.source_step + 1) {
    RANKMEM_RETURN_IF_ERROR(
        db.Run("INSERT OR REPLACE INTO originals VALUES (?, ?, ?, ?)",
               {key.attempt, key.rank, detail.source_step, Blob{EncodeUnloggedEvents(detail)}}));
  }
  // An earlier report of this step may have stored the part of it that had happened by then.
  RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM segments WHERE attempt = ? AND step = ? AND rank = ?",
                                 {key.attempt, key.step, key.rank}));
  if (db.changed_rows() > 0) {
    RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM peaks WHERE attempt = ? AND step = ? AND rank = ?",
                                   {key.attempt, key.step, key.rank}));
  }
  return db.Run("INSERT OR REPLACE INTO repeats VALUES (?, ?, ?, ?, ?)",
                {key.attempt, key.step, key.rank, detail.start_ns, Blob{EncodeTiming(detail)}});
}

}  // namespace

absl::Status Connection::WriteStep(int64_t attempt, uint32_t rank, const AnalysedStep& step) {
  const StepKey key{attempt, step.number, rank};
  for (const auto& [device, of_device] : step.summary)
    RANKMEM_RETURN_IF_ERROR(WriteSummary({key, device, step.clock_offset_ns, of_device.step}));
  return std::visit([&](const auto& detail) { return WriteDetail(db_, key, step.summary, detail); },
                    step.detail);
}

absl::StatusOr<std::vector<PeakPart>> Connection::ReadPeak(const StepKey& key, Device device,
                                                           SiteId site_count) {
  RANKMEM_ASSIGN_OR_RETURN(const Source source, FindSource(db_, key));
  absl::StatusOr<std::vector<PeakPart>> parts = std::vector<PeakPart>();
  RANKMEM_RETURN_IF_ERROR(
      db_.Each("SELECT parts FROM peaks WHERE attempt = ? AND step = ? AND rank = ? AND device = ?",
               {key.attempt, source.key.step, key.rank, device},
               [&](Row row) { parts = DecodeParts(row.Bytes(), site_count); }));
  return parts;
}

absl::StatusOr<std::vector<Chunk>> Connection::ReadChunks(const StepKey& key, SiteId site_count) {
  RANKMEM_ASSIGN_OR_RETURN(const Source source, FindSource(db_, key));
  RANKMEM_ASSIGN_OR_RETURN(std::vector<Chunk> chunks, ReadOwnChunks(db_, source.key, site_count));
  for (Chunk& chunk : chunks) {
    chunk.step = key.step;
    if (source.times) RANKMEM_RETURN_IF_ERROR(Retime(*source.times, chunk));
  }
  return chunks;
}

absl::StatusOr<int64_t> Connection::CountStepsWithoutEvents(const StepFilter& filter) {
  return db_.Number(
      "SELECT count(DISTINCT step) FROM steps AS s "
      "WHERE attempt = ? AND step BETWEEN ? AND ? AND rank BETWEEN ? AND ? "
      "AND NOT EXISTS (SELECT 1 FROM segments WHERE (attempt, step, rank) = (s.attempt, s.step, "
      "s.rank)) "
      "AND NOT EXISTS (SELECT 1 FROM repeats WHERE (attempt, step, rank) = (s.attempt, s.step, "
      "s.rank))",
      {filter.attempt, filter.first_step, filter.last_step, filter.rank.value_or(0),
       filter.rank.value_or(UINT32_MAX)});
}

}  // namespace rankmem::history::sqlite
