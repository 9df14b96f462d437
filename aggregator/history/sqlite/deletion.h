// Deletion removes attempts from SQLite a few rows at a time, so that ingest never waits long.
//
// An attempt is first hidden, which is quick: its row in `attempts` stays, with the negative of its
// run's id, and so belongs to no run. That row is also the record that the attempt's other rows
// have yet to go, so a deletion that a restart interrupts is finished afterwards.
//
// A sqlite::Connection owns the object, and calls it from one thread at a time.
#pragma once

#include "aggregator/history/sqlite/database.h"

namespace rankmem::history::sqlite {

// A slice of housekeeping deletes at most this many rows, or gives back this many pages.
inline constexpr int kSliceSize = 64;

// Takes an attempt out of all answers. If it is its run's last, the run's name is free again.
absl::Status HideAttempt(Database& db, int64_t attempt);

class Deletion {
 public:
  // Deletes a slice of a hidden attempt. Returns false if there is no such attempt.
  absl::StatusOr<bool> DoSlice(Database& db);

 private:
  int64_t attempt_ = 0;  // 0 until a hidden attempt has been chosen
  size_t table_ = 0;     // The tables before this one have none of its rows left.
};

}  // namespace rankmem::history::sqlite
