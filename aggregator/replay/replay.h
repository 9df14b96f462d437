#pragma once

#include <absl/functional/function_ref.h>
#include <absl/status/status.h>

#include <cstdint>

#include "aggregator/model/segment.h"
#include "aggregator/replay/rank_sites.h"
#include "proto/wire/batch.h"

namespace rankmem {

// Follows one rank's live allocations through its batches, and cuts its events into segments. The
// result does not depend on how the events were batched.
class Replay {
 public:
  static constexpr size_t kMaxSegmentEvents = 1'000'000;
  static constexpr size_t kMaxLiveAllocations = 2'000'000;
  static constexpr uint64_t kMaxAllocationBytes = uint64_t{1} << 42U;

  // Gets each segment as it closes. What it writes into live allocations is carried on with them.
  using Sink = absl::FunctionRef<absl::Status(Segment&)>;

  explicit Replay(RankSites sites) : sites_(std::move(sites)) {}

  // Until a checkpoint has come, events are only counted as lost. A batch that contradicts itself
  // or those before is an InvalidArgumentError, after which the replay is of no further use.
  absl::Status Apply(const v1::Batch& batch, Sink sink);

  bool synchronized() const { return synchronized_; }
  // The events since the last segment closed. Precondition: synchronized().
  const Segment& open_segment() const { return open_; }

  uint64_t lost_events() const { return lost_events_; }
  uint64_t unmatched_frees() const { return unmatched_frees_; }

 private:
  absl::Status Restart(const v1::Checkpoint& checkpoint, Sink sink);
  absl::Status Apply(const wire::Event& event, Sink sink);
  absl::Status Add(const wire::Event& event, SiteId site);
  absl::Status Touch(const wire::Event& event, SiteId site);
  void Log(v1::EventKind kind, uint32_t subject);
  absl::Status Close(bool ends_step, Sink sink);
  Allocation* FindLive(uint64_t id);

  RankSites sites_;
  bool synchronized_ = false;
  Segment open_;
  uint64_t next_allocation_ = 0;
  uint16_t thread_ = 0;
  uint64_t lost_events_ = 0;
  uint64_t unmatched_frees_ = 0;
};

}  // namespace rankmem
