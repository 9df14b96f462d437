// The LayoutRecorder follows the segments of the CUDA caching allocator, which change rarely. When
// an allocation fails or is retried, it writes the allocator's layout to the ring: the segments,
// and the address of every live allocation.
//
// The allocator's own snapshot would not do. It locks every device, which can deadlock under one
// device's lock, and it adds an entry to the history that the program may be recording.
//
// The Tracker owns it, and the probe's lock guards it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>

#include "client/probe/core/recorder.h"

namespace rankmem::probe {

struct Segment {
  uint64_t address = 0;
  uint64_t bytes = 0;
  uint64_t stream = 0;
  std::pair<uint64_t, uint64_t> pool{};  // zeros for the default pool
  bool expandable = false;
};

struct PrivatePools {
  uint64_t reserved_bytes = 0;
  uint64_t active_bytes = 0;
};

class LayoutRecorder {
 public:
  explicit LayoutRecorder(Recorder& recorder) : recorder_(recorder) {}

  // Neighbouring ranges of an expandable segment are joined, and any part of one may be removed.
  void Add(ring::Device device, Segment segment);
  void Remove(ring::Device device, uint64_t address, uint64_t bytes);
  bool HasExpandableSegments(ring::Device device);

  // These count the blocks that are in use in private pools, such as those of CUDA graphs.
  void NoteAllocationInPool(const Block& block);
  void NoteFreeInPool(const Block& block);
  // The result is absent if no private pool of the device was ever used.
  std::optional<PrivatePools> PrivatePoolsOf(ring::Device device);

  // Writes the device's layout, unless it is beyond the limits of ring::DetailRecord, the ring is
  // short of room, or too many have been written lately.
  void Write(ring::Device device, ring::LayoutReason reason, int64_t now_ns);

 private:
  // A TokenBucket allows a burst of `capacity`, and after that `per_second`.
  class TokenBucket {
   public:
    TokenBucket(double capacity, double per_second)
        : capacity_(capacity), per_second_(per_second), tokens_(capacity) {}
    bool Take(double tokens, int64_t now_ns);

   private:
    double capacity_;
    double per_second_;
    double tokens_;
    int64_t filled_ns_ = 0;
  };

  Recorder& recorder_;
  std::map<ring::Device, std::map<uint64_t, Segment>> segments_;  // by address
  std::map<ring::Device, uint64_t> active_in_pools_;
  // Failures pay for each allocation that is looked at, so a small job has a layout of every one.
  TokenBucket failures_{2'000'000, 100'000};
  TokenBucket retries_{8, 0.1};
};

}  // namespace rankmem::probe
