// A SendQueue keeps a stream's batches, in order, until the aggregator has acknowledged them. It
// has three parts, through which a batch moves from left to right:
//
//   Push -> newest (memory) -> spool (disk) -> oldest (memory) -> After
//
// Batches are sent from `oldest`. While the aggregator keeps up, they go straight there. When
// `oldest` is full they wait in the spool, and when that is full too they wait in `newest`.
//
// The Uplink owns the queue, and calls it from the relay's main thread. The methods After and
// Acknowledge may also be called from any other thread, and never touch the disk.
#pragma once

#include <absl/functional/function_ref.h>

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>

#include "client/relay/acknowledged_state.h"
#include "client/relay/spool.h"
#include "client/sync/mutex.h"

namespace rankmem::relay {

class SendQueue {
 public:
  static constexpr size_t kMemoryBytes = size_t{4} << 20U;  // at each end

  explicit SendQueue(std::unique_ptr<Spool> spool, size_t memory_bytes = kMemoryBytes)
      : spool_(std::move(spool)), memory_bytes_(memory_bytes) {}

  // Takes the batch even if there is no room. Sequence numbers must rise.
  void Push(const v1::Batch& batch) RANKMEM_EXCLUDES(mutex_);
  // Drops what is acknowledged, and moves the rest towards the front. Call it regularly.
  void Advance() RANKMEM_EXCLUDES(mutex_);
  bool has_room() const { return newest_.bytes < memory_bytes_; }
  bool empty() const RANKMEM_EXCLUDES(mutex_);
  uint64_t unacknowledged_events() const { return events_; }

  // Waits until there is something for Advance to do.
  void WaitForAcknowledgement(std::chrono::milliseconds timeout) RANKMEM_EXCLUDES(mutex_);
  // Empties the queue. `take` gets a resync first, so that its batches need no earlier ones.
  void TakeAll(absl::FunctionRef<void(const v1::Batch&)> take) RANKMEM_EXCLUDES(mutex_);

  // Returns the oldest batch with a number above `sequence`, if that is ready to be sent.
  std::optional<v1::Batch> After(uint64_t sequence) const RANKMEM_EXCLUDES(mutex_);
  // A lower number than before means that the aggregator has lost its data. The next Advance then
  // puts a resync at the front.
  void Acknowledge(uint64_t sequence) RANKMEM_EXCLUDES(mutex_);

 private:
  struct Entry {
    uint64_t sequence = 0;
    std::string bytes;  // serialized: a fifth of the size
  };

  struct Entries {
    std::deque<Entry> entries;
    size_t bytes = 0;

    void Push(Entry entry);
    Entry Pop();
  };

  bool OldestIsAcknowledged() const RANKMEM_REQUIRES(mutex_) {
    return !oldest_.entries.empty() && oldest_.entries.front().sequence <= acknowledged_;
  }
  void DropAcknowledged() RANKMEM_EXCLUDES(mutex_);
  void Refill() RANKMEM_EXCLUDES(mutex_);

  std::unique_ptr<Spool> spool_;
  size_t memory_bytes_;
  AcknowledgedState acknowledged_state_;
  Entries newest_;
  uint64_t events_ = 0;

  mutable sync::Mutex mutex_;
  std::condition_variable_any acknowledgement_;
  Entries oldest_ RANKMEM_GUARDED_BY(mutex_);
  uint64_t acknowledged_ RANKMEM_GUARDED_BY(mutex_) = 0;
  // The number of the last batch that has gone into `acknowledged_state_`.
  uint64_t last_dropped_ RANKMEM_GUARDED_BY(mutex_) = 0;
  bool resync_wanted_ RANKMEM_GUARDED_BY(mutex_) = false;
};

}  // namespace rankmem::relay
