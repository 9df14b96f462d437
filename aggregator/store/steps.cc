#include "aggregator/store/steps.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/model/status_macros.h"
#include "aggregator/store/codec.h"
#include "aggregator/store/repeats.h"

// Every query takes the same parameters, and none slows down as the run grows beyond its range.
#define SELECT_STEPS(from, rest)                                                 \
  "SELECT attempt, step, rank, device, clock_offset_ns, summary FROM " from      \
  " WHERE attempt = ?1 AND step BETWEEN ?2 AND ?3 AND device BETWEEN ?5 AND ?6 " \
  "AND (step > ?2 OR (rank, device) >= (?7, ?8)) " rest " LIMIT ?9"
// One rank's rows, by hopping from step to step. An index by rank would have every step of a large
// job change a page for each rank.
#define SELECT_STEPS_OF_RANK(order)                                                              \
  "WITH RECURSIVE numbers (n) AS (SELECT (SELECT min(step) FROM steps WHERE attempt = ?1 AND "   \
  "step >= ?2) "                                                                                 \
  "UNION ALL SELECT (SELECT min(step) FROM steps WHERE attempt = ?1 AND step > n) FROM numbers " \
  "WHERE n < ?3) "                                                                               \
  "SELECT attempt, step, rank, device, clock_offset_ns, summary FROM numbers CROSS JOIN steps "  \
  "WHERE attempt = ?1 AND step = n AND n <= ?3 AND rank = ?4 AND +device BETWEEN ?5 AND ?6 "     \
  "AND (n > ?2 OR (+rank, +device) >= (?7, ?8)) " order " LIMIT ?9"
#define SELECT_PEAKS(from)                           \
  "SELECT step, rank, device, peak_bytes FROM " from \
  " WHERE attempt = ? AND step BETWEEN ? AND ? AND device BETWEEN ? AND ?"

namespace rankmem::store {
namespace {

absl::StatusOr<std::vector<StepRow>> Select(Database& db, const char* sql, const StepFilter& filter,
                                            int64_t limit) {
  std::vector<StepRow> rows;
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(db.Each(
      sql,
      {filter.attempt, std::min(filter.first_step, kLastStep),
       std::min(filter.last_step, kLastStep), filter.rank.value_or(0), filter.devices.first,
       filter.devices.last, filter.first_rank, filter.first_device, limit},
      [&](Row row) {
        rows.push_back({{row.Number(), row.Number<uint64_t>(), row.Number<uint32_t>()},
                        row.Number<Device>(),
                        row.Number(),
                        {}});
        const std::string_view summary = row.Bytes();
        sound &=
            rows.back().summary.ParseFromArray(summary.data(), static_cast<int>(summary.size()));
      }));
  if (!sound) return absl::DataLossError("the stored summary of a step is damaged");
  return rows;
}

const char* HighestStepQuery(const StepFilter& filter) {
  if (filter.rank) return SELECT_STEPS_OF_RANK("ORDER BY +peak_bytes DESC, step, device");
  return filter.first_step == filter.last_step
             ? SELECT_STEPS("steps", "ORDER BY +peak_bytes DESC, rank, device")
             : SELECT_STEPS("steps INDEXED BY steps_by_peak",
                            "ORDER BY peak_bytes DESC, step, rank, device");
}

absl::StatusOr<std::vector<PeakPart>> ReadOwnPeak(Database& db, const StepKey& key, Device device,
                                                  SiteId site_count) {
  absl::StatusOr<std::vector<PeakPart>> parts = std::vector<PeakPart>();
  RANKMEM_RETURN_IF_ERROR(
      db.Each("SELECT parts FROM peaks WHERE attempt = ? AND step = ? AND rank = ? AND device = ?",
              {key.attempt, key.step, key.rank, device},
              [&](Row row) { parts = DecodeParts(row.Bytes(), site_count); }));
  return parts;
}

absl::StatusOr<std::vector<Segment>> ReadOwnSegments(Database& db, const StepKey& key,
                                                     SiteId site_count) {
  std::vector<Segment> segments;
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
        absl::StatusOr<Segment> segment = DecodeSegment(row.Bytes(), site_count);
        if (segment.ok()) events += segment->events.size() + segment->carried;
        status.Update(segment.status());
        if (segment.ok()) segments.push_back(*std::move(segment));
      }));
  RANKMEM_RETURN_IF_ERROR(status);
  return segments;
}

}  // namespace

absl::Status WriteStep(Database& db, const StepRow& row) {
  return db.Run("INSERT OR REPLACE INTO steps VALUES (?, ?, ?, ?, ?, ?, ?)",
                {row.key.attempt, row.key.step, row.key.rank, row.device, row.summary.peak_bytes(),
                 row.clock_offset_ns, Blob{row.summary.SerializeAsString()}});
}

absl::StatusOr<std::vector<StepRow>> ReadSteps(Database& db, const StepFilter& filter,
                                               int64_t limit) {
  return Select(
      db,
      filter.rank ? SELECT_STEPS_OF_RANK("") : SELECT_STEPS("steps", "ORDER BY step, rank, device"),
      filter, limit);
}

absl::StatusOr<std::vector<StepRow>> ReadHighestSteps(Database& db, const StepFilter& filter,
                                                      int64_t limit) {
  return Select(db, HighestStepQuery(filter), filter, limit);
}

absl::StatusOr<std::optional<StepRow>> FindHighestStep(Database& db, const StepFilter& filter) {
  RANKMEM_ASSIGN_OR_RETURN(std::vector<StepRow> rows, ReadHighestSteps(db, filter, 1));
  return rows.empty() ? std::nullopt : std::optional(std::move(rows[0]));
}

absl::StatusOr<std::optional<std::pair<uint64_t, uint64_t>>> FindStepRange(
    Database& db, const StepFilter& filter) {
  std::optional<std::pair<uint64_t, uint64_t>> range;
  RANKMEM_RETURN_IF_ERROR(db.Each(
      "SELECT step, (SELECT max(step) FROM steps WHERE attempt = ?1 AND step <= ?3) FROM steps "
      "WHERE attempt = ?1 AND step BETWEEN ?2 AND ?3 ORDER BY step LIMIT 1",
      {filter.attempt, std::min(filter.first_step, kLastStep),
       std::min(filter.last_step, kLastStep)},
      [&](Row row) { range = {row.Number<uint64_t>(), row.Number<uint64_t>()}; }));
  return range;
}

absl::Status VisitPeaks(Database& db, const StepFilter& filter,
                        absl::FunctionRef<void(const PeakRow&)> visit) {
  // The index is a tenth of the table's size, but cannot be read in part.
  const bool whole_run = filter.first_step == 0 && filter.last_step >= kLastStep;
  return db.Each(whole_run ? SELECT_PEAKS("steps INDEXED BY steps_by_peak") : SELECT_PEAKS("steps"),
                 {filter.attempt, std::min(filter.first_step, kLastStep),
                  std::min(filter.last_step, kLastStep), filter.devices.first, filter.devices.last},
                 [&](Row row) {
                   visit({row.Number<uint64_t>(), row.Number<uint32_t>(), row.Number<Device>(),
                          row.Number<uint64_t>()});
                 });
}

absl::Status WritePeak(Database& db, const StepKey& key, Device device,
                       const std::vector<PeakPart>& parts) {
  return db.Run("INSERT OR REPLACE INTO peaks VALUES (?, ?, ?, ?, ?)",
                {key.attempt, key.step, key.rank, device, Blob{EncodeParts(parts)}});
}

absl::StatusOr<std::vector<PeakPart>> ReadPeak(Database& db, const StepKey& key, Device device,
                                               SiteId site_count) {
  RANKMEM_ASSIGN_OR_RETURN(const std::optional<Repeat> repeat, ReadRepeat(db, key));
  return ReadOwnPeak(db, repeat ? repeat->original : key, device, site_count);
}

absl::Status WriteSegment(Database& db, const StepKey& key, uint32_t number,
                          const Segment& segment) {
  return db.Run("INSERT OR REPLACE INTO segments VALUES (?, ?, ?, ?, ?)",
                {key.attempt, key.step, key.rank, number, Blob{EncodeSegment(segment)}});
}

absl::StatusOr<std::vector<Segment>> ReadSegments(Database& db, const StepKey& key,
                                                  SiteId site_count) {
  RANKMEM_ASSIGN_OR_RETURN(const std::optional<Repeat> repeat, ReadRepeat(db, key));
  RANKMEM_ASSIGN_OR_RETURN(auto segments,
                           ReadOwnSegments(db, repeat ? repeat->original : key, site_count));
  for (Segment& segment : segments) {
    segment.step = key.step;
    if (repeat) RANKMEM_RETURN_IF_ERROR(repeat->Retime(segment));
  }
  return segments;
}

absl::StatusOr<int64_t> CountStepsWithoutSegments(Database& db, const StepFilter& filter) {
  return db.Number(
      "SELECT count(DISTINCT step) FROM steps AS s "
      "WHERE attempt = ? AND step BETWEEN ? AND ? AND rank BETWEEN ? AND ? "
      "AND NOT EXISTS (SELECT 1 FROM segments WHERE (attempt, step, rank) = (s.attempt, s.step, "
      "s.rank)) "
      "AND NOT EXISTS (SELECT 1 FROM repeats WHERE (attempt, step, rank) = (s.attempt, s.step, "
      "s.rank))",
      {filter.attempt, filter.first_step, filter.last_step, filter.rank.value_or(0),
       filter.rank.value_or(UINT32_MAX)});
}

}  // namespace rankmem::store
