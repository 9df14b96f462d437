// The tables of the SQLite back end. Their names are part of the stored format: `segments` holds
// what the code calls chunks.
#pragma once

#include <array>

namespace rankmem::history::sqlite {

inline constexpr const char* kVersion1 = R"sql(
CREATE TABLE runs (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  name TEXT NOT NULL UNIQUE
);

CREATE TABLE attempts (
  id INTEGER PRIMARY KEY AUTOINCREMENT,
  run INTEGER NOT NULL,             -- negative while the attempt is being deleted
  number INTEGER NOT NULL,
  launch TEXT NOT NULL,
  world_size INTEGER NOT NULL,
  start_time_ns INTEGER NOT NULL,
  UNIQUE (run, number)
);

CREATE TABLE ranks (
  attempt INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  stream INTEGER NOT NULL UNIQUE,
  clock TEXT NOT NULL,
  sequence INTEGER NOT NULL,        -- of the last batch applied
  steps INTEGER NOT NULL,           -- the number of the first step that is not finished
  cpu_peak_bytes INTEGER NOT NULL,
  gpu_peak_bytes INTEGER NOT NULL,
  gpu_of_peak INTEGER NOT NULL,     -- a device, as in `steps`
  heard_ns INTEGER NOT NULL,        -- when the last batch came
  description BLOB NOT NULL,        -- rankmem.v1.Rank
  PRIMARY KEY (attempt, rank)
) WITHOUT ROWID;

CREATE TABLE sites (
  run INTEGER NOT NULL,
  id INTEGER NOT NULL,
  parent INTEGER NOT NULL,
  kind INTEGER NOT NULL,            -- rankmem.v1.FrameKind
  name TEXT NOT NULL,
  file TEXT NOT NULL,
  line INTEGER NOT NULL,
  end_column INTEGER NOT NULL,
  user_code INTEGER NOT NULL,
  PRIMARY KEY (run, id)
) WITHOUT ROWID;

-- A step has three levels of detail, in three tables, so that each can be kept for its own time.
CREATE TABLE steps (
  attempt INTEGER NOT NULL,
  step INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  device INTEGER NOT NULL,          -- 0 is the CPU, and n + 1 is CUDA device n
  peak_bytes INTEGER NOT NULL,
  clock_offset_ns INTEGER NOT NULL, -- what was added to the rank's clock for the summary's times
  summary BLOB NOT NULL,            -- rankmem.v1.Step
  PRIMARY KEY (attempt, step, rank, device)
) WITHOUT ROWID;
CREATE INDEX steps_by_peak ON steps (attempt, peak_bytes DESC, step, rank, device);

CREATE TABLE peaks (
  attempt INTEGER NOT NULL,
  step INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  device INTEGER NOT NULL,
  parts BLOB NOT NULL,              -- rankmem.store.v1.PeakParts, in zstd
  PRIMARY KEY (attempt, step, rank, device)
);

CREATE TABLE segments (
  attempt INTEGER NOT NULL,
  step INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  number INTEGER NOT NULL,          -- within the step
  detail BLOB NOT NULL,             -- rankmem.store.v1.SegmentDetail, in zstd
  PRIMARY KEY (attempt, step, rank, number)
);

-- A step that repeats its rank's last original has that one's peak and chunk, at its own times.
CREATE TABLE originals (
  attempt INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  step INTEGER NOT NULL,
  layout BLOB NOT NULL,             -- rankmem.store.v1.Original
  PRIMARY KEY (attempt, rank, step)
) WITHOUT ROWID;

CREATE TABLE repeats (
  attempt INTEGER NOT NULL,
  step INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  start_ns INTEGER NOT NULL,
  timing BLOB NOT NULL,             -- rankmem.v1.Timing, in zstd
  PRIMARY KEY (attempt, step, rank)
);

-- Traced steps, record peaks and failures, whose detail lasts longer.
CREATE TABLE notable_steps (
  attempt INTEGER NOT NULL,
  step INTEGER NOT NULL,
  traced INTEGER NOT NULL,          -- on some rank
  PRIMARY KEY (attempt, step)
) WITHOUT ROWID;

-- Only for the streams that have not ended.
CREATE TABLE streams (
  stream INTEGER PRIMARY KEY,
  attempt INTEGER NOT NULL,
  hello BLOB NOT NULL,              -- rankmem.v1.Hello
  state BLOB NOT NULL               -- rankmem.store.v1.StreamState, in zstd
);

CREATE TABLE journal (
  stream INTEGER NOT NULL,
  sequence INTEGER NOT NULL,
  skipped BLOB NOT NULL,            -- rankmem.store.v1.SkippedSteps, which end with the batch
  batch BLOB NOT NULL,              -- rankmem.v1.Batch, since the state
  PRIMARY KEY (stream, sequence)
);
)sql";

// A reader uses the new table only for a chunk with groups, so it reads version 1 as it is.
inline constexpr const char* kVersion2 = R"sql(
-- The members of a chunk's groups are those of the last row up to it that is `afresh`, with the
-- changes of the rows from there to the chunk.
CREATE TABLE member_changes (
  attempt INTEGER NOT NULL,
  rank INTEGER NOT NULL,
  step INTEGER NOT NULL,
  number INTEGER NOT NULL,          -- of the chunk
  afresh INTEGER NOT NULL,
  changes BLOB NOT NULL,            -- rankmem.store.v1.MemberChanges, in zstd
  PRIMARY KEY (attempt, rank, step, number)
);
CREATE INDEX member_lists ON member_changes (attempt, rank, step, number) WHERE afresh;
)sql";

// Entry n takes a store from version n to the next, and an empty file has version 0. An entry that
// has been released never changes.
inline constexpr std::array kMigrations = {kVersion1, kVersion2};

}  // namespace rankmem::history::sqlite
