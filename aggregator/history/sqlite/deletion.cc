#include "aggregator/history/sqlite/deletion.h"

#include <fmt/format.h>

#include <string>
#include <vector>

#include "aggregator/model/status_macros.h"

namespace rankmem::history::sqlite {
namespace {

// Returns a statement for each table. It deletes a slice of the rows of the attempt `?1`.
const std::vector<std::string>& DeletionsByTable() {
  const auto from = [](const char* table, const char* key, const char* rows = "attempt = ?1") {
    return fmt::format("DELETE FROM {0} WHERE ({1}) IN (SELECT {1} FROM {0} WHERE {2} LIMIT {3})",
                       table, key, rows, kSliceSize);
  };
  static const std::vector<std::string> statements = {
      from("journal", "rowid", "stream IN (SELECT stream FROM streams WHERE attempt = ?1)"),
      from("streams", "rowid"),
      from("segments", "rowid"),
      from("member_changes", "rowid"),
      from("peaks", "rowid"),
      from("repeats", "rowid"),
      from("originals", "attempt, rank, step"),
      from("notable_steps", "attempt, step"),
      from("steps", "attempt, step, rank, device"),
      // The attempts of a run share its sites, which therefore go only when the run has gone.
      from("sites", "run, id",
           "run = (SELECT -run FROM attempts WHERE id = ?1 AND -run NOT IN (SELECT id FROM runs))"),
  };
  return statements;
}

// Shortens the file by a slice of its free pages. Returns whether there may be more of them.
absl::StatusOr<bool> GiveBackPages(Database& db) {
  static const std::string vacuum = fmt::format("PRAGMA incremental_vacuum({})", kSliceSize);
  int pages = 0;
  RANKMEM_RETURN_IF_ERROR(db.Each(vacuum.c_str(), {}, [&](Row) { ++pages; }));
  return pages == kSliceSize;
}

}  // namespace

absl::Status HideAttempt(Database& db, int64_t attempt) {
  // The id takes the place of the number, which must be unique among a run's hidden attempts too.
  RANKMEM_ASSIGN_OR_RETURN(
      const int64_t run,
      db.Number("UPDATE attempts SET run = -run, number = id WHERE id = ? RETURNING -run",
                {attempt}));
  RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM ranks WHERE attempt = ?", {attempt}));
  return db.Run(
      "DELETE FROM runs WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM attempts WHERE run = ?1)",
      {run});
}

absl::StatusOr<int64_t> FindHiddenAttempt(Database& db) {
  return db.Number("SELECT id FROM attempts WHERE run < 0 LIMIT 1");
}

absl::StatusOr<bool> Deletion::DoSlice(Database& db) {
  if (attempt_ == 0) {
    RANKMEM_ASSIGN_OR_RETURN(attempt_, FindHiddenAttempt(db));
    if (attempt_ == 0) return false;
  }
  if (table_ < DeletionsByTable().size()) {
    RANKMEM_RETURN_IF_ERROR(db.Run(DeletionsByTable()[table_].c_str(), {attempt_}));
    if (db.changed_rows() < kSliceSize) ++table_;
    return true;
  }
  RANKMEM_ASSIGN_OR_RETURN(const bool has_free_pages, GiveBackPages(db));
  if (!has_free_pages) {
    RANKMEM_RETURN_IF_ERROR(db.Run("DELETE FROM attempts WHERE id = ?", {attempt_}));
    *this = {};
  }
  return true;
}

}  // namespace rankmem::history::sqlite
