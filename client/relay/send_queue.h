#pragma once

#include <absl/base/thread_annotations.h>
#include <absl/synchronization/mutex.h>

#include <cstdint>
#include <deque>
#include <optional>
#include <string>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::relay {

// Keeps a stream's batches until they are acknowledged. Thread-safe.
class SendQueue {
 public:
  // Sequence numbers count from 1 without gaps.
  void Push(const v1::Batch& batch);
  // The oldest batch that is kept and whose number is above `sequence`.
  std::optional<v1::Batch> After(uint64_t sequence) const;
  void Acknowledge(uint64_t sequence);

  size_t bytes() const;
  // Returns whether the queue became empty in time.
  bool WaitUntilEmpty(absl::Duration timeout) const;

 private:
  bool Empty() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return batches_.empty(); }

  mutable absl::Mutex mutex_;
  std::deque<std::string> batches_ ABSL_GUARDED_BY(mutex_);  // serialized: a fifth of the size
  uint64_t acknowledged_ ABSL_GUARDED_BY(mutex_) = 0;
  size_t bytes_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace rankmem::relay
