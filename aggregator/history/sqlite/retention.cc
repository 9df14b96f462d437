#include <array>
#include <vector>

#include "aggregator/history/sqlite/connection.h"
#include "aggregator/model/status_macros.h"

// A table of detail loses its oldest rows that meet a condition. Rowids rise with time.
#define THIN(table, condition)                                                              \
  "DELETE FROM " table " WHERE rowid IN (SELECT rowid FROM " table " AS t WHERE " condition \
  " ORDER BY rowid LIMIT 64)"

// Neither among a rank's last steps, which are those before any death, nor its attempt's highest.
#define DISPENSABLE                                                                               \
  "step + 2 < (SELECT steps FROM ranks WHERE attempt = t.attempt AND rank = t.rank) AND step IS " \
  "NOT "                                                                                          \
  "(SELECT step FROM steps INDEXED BY steps_by_peak WHERE attempt = t.attempt ORDER BY "          \
  "peak_bytes DESC, step LIMIT 1)"
#define ORDINARY                                                                          \
  "NOT EXISTS (SELECT 1 FROM notable_steps WHERE attempt = t.attempt AND step = t.step) " \
  "AND " DISPENSABLE

namespace rankmem::history::sqlite {
namespace {

#define NO_ORIGINAL                                                                             \
  " AND NOT EXISTS (SELECT 1 FROM originals WHERE (attempt, rank, step) = (t.attempt, t.rank, " \
  "t.step))"

#define NOT_RECENT \
  "step + 64 < (SELECT steps FROM ranks WHERE attempt = t.attempt AND rank = t.rank) AND "

constexpr int kMaxRoundsPerCall = 256;
// An original is needed while it is its rank's last, or has repeats.
constexpr const char* kForgetOriginals =
    "DELETE FROM originals AS t WHERE EXISTS (SELECT 1 FROM originals WHERE attempt = t.attempt "
    "AND rank = t.rank "
    "AND step > t.step AND NOT EXISTS (SELECT 1 FROM repeats WHERE attempt = t.attempt AND step > "
    "t.step AND step < originals.step AND rank = t.rank))";
constexpr std::array kLeastWorthFirst = {
    THIN("repeats", NOT_RECENT ORDINARY),
    kForgetOriginals,
    THIN("segments", ORDINARY NO_ORIGINAL),
    THIN("peaks", ORDINARY NO_ORIGINAL),
    THIN("repeats", DISPENSABLE),
    kForgetOriginals,
    THIN("segments", DISPENSABLE NO_ORIGINAL),
    THIN("peaks", DISPENSABLE NO_ORIGINAL),
    "DELETE FROM notable_steps AS t WHERE NOT EXISTS (SELECT 1 FROM peaks WHERE attempt = "
    "t.attempt AND step = t.step)"};

absl::StatusOr<std::vector<int64_t>> Numbers(Database& db, const char* sql, int64_t parameter) {
  std::vector<int64_t> numbers;
  RANKMEM_RETURN_IF_ERROR(
      db.Each(sql, {parameter}, [&](Row row) { numbers.push_back(row.Number()); }));
  return numbers;
}

// Returns whether it deleted anything.
absl::StatusOr<bool> Delete(Database& db, const char* sql,
                            std::initializer_list<Parameter> parameters = {}) {
  RANKMEM_RETURN_IF_ERROR(db.Run(sql, parameters));
  RANKMEM_ASSIGN_OR_RETURN(const int64_t rows, db.Number("SELECT changes()"));
  return rows > 0;
}

absl::Status DeleteAttempt(Database& db, int64_t attempt) {
  RANKMEM_ASSIGN_OR_RETURN(const int64_t run,
                           db.Number("SELECT run FROM attempts WHERE id = ?", {attempt}));
  for (const char* sql :
       {"DELETE FROM journal WHERE stream IN (SELECT stream FROM streams WHERE attempt = ?)",
        "DELETE FROM streams WHERE attempt = ?", "DELETE FROM segments WHERE attempt = ?",
        "DELETE FROM peaks WHERE attempt = ?", "DELETE FROM repeats WHERE attempt = ?",
        "DELETE FROM originals WHERE attempt = ?", "DELETE FROM notable_steps WHERE attempt = ?",
        "DELETE FROM steps WHERE attempt = ?", "DELETE FROM ranks WHERE attempt = ?",
        "DELETE FROM attempts WHERE id = ?"}) {
    RANKMEM_RETURN_IF_ERROR(db.Run(sql, {attempt}));
  }
  RANKMEM_ASSIGN_OR_RETURN(const int64_t others,
                           db.Number("SELECT count(*) FROM attempts WHERE run = ?", {run}));
  if (others > 0) return absl::OkStatus();
  RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM sites WHERE run = ?", {run}));
  return db.Run("DELETE FROM runs WHERE id = ?", {run});
}

// Those last heard of before `time_ns` that are not live, the longest silent first.
absl::StatusOr<std::vector<int64_t>> SilentAttempts(Database& db, int64_t time_ns,
                                                    const std::set<int64_t>& live) {
  RANKMEM_ASSIGN_OR_RETURN(auto attempts,
                           Numbers(db,
                                   "SELECT attempt FROM ranks GROUP BY attempt HAVING "
                                   "max(heard_ns) < ? ORDER BY max(heard_ns), attempt",
                                   time_ns));
  std::erase_if(attempts, [&](int64_t attempt) { return live.contains(attempt); });
  return attempts;
}

// When only summaries and the most precious detail are left: whole attempts but for the one that
// has ended last, and then the oldest summaries of those that remain.
absl::StatusOr<bool> ThinSummaries(Database& db, const std::set<int64_t>& live) {
  RANKMEM_ASSIGN_OR_RETURN(const auto silent, SilentAttempts(db, INT64_MAX, live));
  if (silent.size() > 1) {
    RANKMEM_RETURN_IF_ERROR(DeleteAttempt(db, silent[0]));
    return true;
  }
  return Delete(db,
                "DELETE FROM steps WHERE (attempt, step, rank, device) IN (SELECT attempt, step, "
                "rank, device FROM steps AS t WHERE " DISPENSABLE
                " ORDER BY attempt, step LIMIT 256)");
}

}  // namespace

absl::Status Connection::CleanUp(const Retention& retention, const std::set<int64_t>& live,
                                 int64_t now_ns) {
  RANKMEM_ASSIGN_OR_RETURN(const auto expired,
                           SilentAttempts(db_, now_ns - retention.max_age_ns, live));
  if (!expired.empty()) RANKMEM_RETURN_IF_ERROR(DeleteAttempt(db_, expired[0]));

  size_t stage = 0;
  for (int round = 0; round < kMaxRoundsPerCall && stage <= kLeastWorthFirst.size(); ++round) {
    RANKMEM_ASSIGN_OR_RETURN(
        const uint64_t bytes,
        db_.Number("SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, "
                   "pragma_freelist_count, pragma_page_size"));
    if (bytes <= retention.max_bytes) break;
    RANKMEM_ASSIGN_OR_RETURN(const bool deleted, stage < kLeastWorthFirst.size()
                                                     ? Delete(db_, kLeastWorthFirst[stage])
                                                     : ThinSummaries(db_, live));
    if (!deleted) ++stage;
  }
  return absl::OkStatus();
}

absl::StatusOr<uint32_t> Connection::DeleteRun(int64_t run) {
  RANKMEM_ASSIGN_OR_RETURN(const auto attempts,
                           Numbers(db_, "SELECT id FROM attempts WHERE run = ?", run));
  for (const int64_t attempt : attempts) RANKMEM_RETURN_IF_ERROR(DeleteAttempt(db_, attempt));
  RANKMEM_RETURN_IF_ERROR(db_.Script("PRAGMA incremental_vacuum"));
  return attempts.size();
}

}  // namespace rankmem::history::sqlite
