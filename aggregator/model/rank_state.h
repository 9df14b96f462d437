// RankState is the state of one rank's analysis, as plain data. A RankAnalyzer produces it and
// the history keeps it, so that an aggregator that restarts goes on with the same
// results.
#pragma once

#include <string>
#include <vector>

#include "aggregator/model/chunk.h"
#include "aggregator/model/learned_sites.h"
#include "aggregator/model/step_summary.h"
#include "rankmem/store/v1/store.pb.h"

namespace rankmem {

// SyncState says whether the aggregator knows a rank's live allocations. The history stores these
// numbers.
enum class SyncState : uint8_t {
  kNeverSynced,  // The rank has not yet sent a resync.
  kInSync,       // Every event since the last resync has arrived.
  kOutOfSync,  // Events were lost, so nothing after the open chunk is known until the next resync.
};

// The texts and sites that a rank has defined, indexed by the rank's own numbers for them.
struct Definitions {
  std::vector<std::string> texts{""};
  std::vector<SiteId> sites{0};
};

// The state of an AllocationTracker.
struct TrackerState {
  SyncState sync = SyncState::kNeverSynced;
  Chunk open;
  uint64_t next_allocation = 0;
  uint16_t thread = 0;
  Definitions definitions;
};

// The state of a RankAnalyzer between two batches.
struct RankState {
  TrackerState tracker;
  LearnedSites learned;
  StepSummary step;       // the figures of the closed chunks of the step in progress
  uint32_t chunks = 0;    // the number of those chunks
  std::string pattern{};  // see wire::Pattern
};

// An entry of a rank's journal, which lists what has happened since its RankState was saved.
struct JournalEntry {
  v1::Batch batch;
  // Whole steps that end with the batch, and need no analysis. The batch then has no events.
  store::v1::SkippedSteps skipped{};
};

}  // namespace rankmem
