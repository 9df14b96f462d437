#pragma once

#include <cstdint>
#include <vector>

#include "aggregator/model/chunk.h"

namespace rankmem::diagnose {

// Replays one device's step with some of its allocations changed. A *moment* is the state after so
// many of the chunk's events, from 0 to their number.
class WhatIf {
 public:
  // An allocation is live from the moment `first` to the one before `end`.
  struct Life {
    size_t first = 0;
    size_t end = 0;
  };

  WhatIf(const Chunk& chunk, Device device);

  Life LifeOf(uint32_t index) const { return lives_[index]; }
  // The most that these allocations held at once.
  uint64_t HighestOf(const std::vector<uint32_t>& indices) const;
  size_t moments() const { return changes_.size() - 1; }

  void Add(uint64_t bytes, Life life);
  void Remove(uint64_t bytes, Life life) { Add(-bytes, life); }
  void Remove(uint32_t index) { Remove(chunk_.allocations[index].bytes, lives_[index]); }

  // The first, with the changes so far.
  size_t MomentOfPeak() const { return Peak().first; }
  // By how much the changes lower the peak; 0 if they raise it.
  uint64_t SavedBytes() const;

 private:
  std::pair<size_t, uint64_t> Peak() const;

  const Chunk& chunk_;
  std::vector<Life> lives_;
  std::vector<uint64_t> changes_;  // of the level, by moment; they wrap around
  uint64_t recorded_peak_bytes_;
};

}  // namespace rankmem::diagnose
