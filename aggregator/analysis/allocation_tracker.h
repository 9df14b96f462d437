// AllocationTracker follows one rank's live allocations through its batches, checks each event, and
// cuts the events into chunks. The result does not depend on how the events were batched.
//
// A RankAnalyzer owns the tracker, and calls it from one thread.
#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>

#include "aggregator/analysis/grouper.h"
#include "aggregator/analysis/rank_sites.h"
#include "aggregator/model/rank_state.h"
#include "proto/wire/batch.h"
#include "rankmem/store/v1/store.pb.h"

namespace rankmem {

class AllocationTracker {
 public:
  static constexpr size_t kMaxChunkEvents = 1'000'000;
  static constexpr int kMaxStepsInABatch = 256;
  static constexpr size_t kMaxLiveAllocations = 2'000'000;
  static constexpr uint64_t kMaxAllocationBytes = uint64_t{1} << 42U;
  // A census beyond these limits is ignored.
  static constexpr size_t kMaxCensusBytes = 32'768;
  static constexpr size_t kMaxCensusesInAChunk = 16;

  // A Sink receives each chunk as it closes. Whatever it writes into live allocations is carried
  // into the next chunk. Old allocations may be listed in groups, of which grouper() has the
  // members.
  using Sink = absl::FunctionRef<absl::Status(Chunk&)>;

  explicit AllocationTracker(RankSites sites) : sites_(std::move(sites)) {}

  // Applies the rank's next batch. Until a resync has come, events are only counted as lost. A
  // batch that contradicts itself or earlier ones is an InvalidArgumentError, after which the
  // tracker is of no further use.
  absl::Status Apply(const v1::Batch& batch, Sink sink);

  // Marks the open chunk as incomplete, and ignores events until the next resync.
  void NoteMissingBatches();

  // Skips whole steps that leave the live allocations as they were, except for their ids.
  // Precondition: the last event has ended a step.
  void Skip(const store::v1::SkippedSteps& skipped);
  // Returns whether an event of this kind is listed in Chunk::events.
  static bool IsLogged(int kind);

  bool at_step_start() const { return at_step_start_; }
  uint64_t next_allocation() const { return next_allocation_; }
  uint16_t thread() const { return thread_; }
  bool in_sync() const { return sync_ == SyncState::kInSync; }
  bool has_open_chunk() const { return sync_ != SyncState::kNeverSynced; }
  // Returns the chunk that is being filled. Its lists are valid only while it has no events.
  const Chunk& open_chunk() const { return open_; }
  // Returns a copy that is valid at any time.
  Chunk CopyOpenChunk() const;
  const Grouper& grouper() const { return grouper_; }
  // See Grouper::ListAfresh.
  void ListMembersAfresh() { grouper_.ListAfresh(); }

  struct Counts {
    uint64_t lost_events = 0;
    uint64_t unmatched_frees = 0;
  };
  Counts counts() const { return counts_; }

  // Returns the tracker's whole state, except for the counts.
  TrackerState Save() const {
    return {sync_, CopyWithoutGroups(), next_allocation_, thread_, sites_.definitions()};
  }
  void Restore(TrackerState state);

 private:
  // An empty std::optional would say the same, but GCC passes one through memory, which stalls.
  static constexpr uint32_t kNoSubject = UINT32_MAX;

  // Gives back the memory that the last step's events took. The worker's next rank then gets that
  // memory while it is still in the cache.
  void Shrink();
  Chunk CopyWithoutGroups() const;
  absl::Status Resync(const v1::Checkpoint& resync, Sink sink);
  absl::Status Apply(const v1::EventColumns& events, Sink sink);
  void NoteDeviceFact(wire::Event event, SiteId site, DeviceFacts& facts);
  void NoteShapes();
  absl::Status NoteCensus(v1::Census census);
  absl::Status Close(bool ends_step, Sink sink);
  uint32_t FindCarriedSubject(uint64_t id);

  // Every event takes these, so they are part of the loop over a batch.
  [[gnu::always_inline]] inline absl::Status Apply(const wire::Event& event, Sink sink);
  [[gnu::always_inline]] inline absl::Status Add(const wire::Event& event, SiteId site);
  [[gnu::always_inline]] inline absl::Status ApplyToLiveAllocation(const wire::Event& event,
                                                                   SiteId site);
  [[gnu::always_inline]] inline void Log(v1::EventKind kind, uint32_t subject);
  // Returns the subject under which events refer to an allocation, which may have been freed.
  [[gnu::always_inline]] inline uint32_t FindSubject(uint64_t id);
  Allocation& AllocationOf(uint32_t subject) {
    return subject < kFirstAddedSubject ? open_.allocations[subject] : grouper_[subject];
  }

  RankSites sites_;
  SyncState sync_ = SyncState::kNeverSynced;
  Chunk open_;
  Grouper grouper_;
  // These are the shapes of the batch that is being applied. A chunk takes its own as it closes.
  const v1::ShapeColumns* shapes_ = nullptr;
  size_t carried_allocations_ = 0;  // counts each member of a group
  // A chunk begins with room for a little more than the one before had.
  size_t expected_allocations_ = 0;
  size_t expected_events_ = 0;
  uint64_t next_allocation_ = 0;
  uint16_t thread_ = 0;
  bool at_step_start_ = false;  // the last event has ended a step
  Counts counts_;
};

}  // namespace rankmem
