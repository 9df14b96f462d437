// WhatIf predicts the peak of one step on one device if some of its allocations were removed, added
// or freed at other times. It counts time in moments: moment n is the state after the chunk's first
// n events.
//
// A check for a saving makes its own WhatIf, and uses it on one thread. The chunk must outlive it.
#pragma once

#include <cstdint>
#include <vector>

#include "aggregator/model/chunk.h"

namespace rankmem::diagnose {

class WhatIf {
 public:
  // An allocation is live from the moment `first` up to, but not including, the moment `end`.
  struct Life {
    size_t first = 0;
    size_t end = 0;
  };

  WhatIf(const Chunk& chunk, Device device);

  Life LifeOf(uint32_t index) const { return lives_[index]; }
  // Returns the most bytes that these allocations held at once.
  uint64_t HighestOf(const std::vector<uint32_t>& indices) const;
  size_t moments() const { return changes_.size() - 1; }

  void Add(uint64_t bytes, Life life);
  void Remove(uint64_t bytes, Life life) { Add(-bytes, life); }
  void Remove(uint32_t index) { Remove(chunk_.allocations[index].bytes, lives_[index]); }

  // Returns the first moment at which the changed step reaches its peak.
  size_t MomentOfPeak() const { return Peak().first; }
  // Returns by how much the changes lower the peak, or 0 if they raise it.
  uint64_t SavedBytes() const;

 private:
  std::pair<size_t, uint64_t> Peak() const;

  const Chunk& chunk_;
  std::vector<Life> lives_;
  std::vector<uint64_t> changes_;  // in bytes, by moment; a decrease wraps around
  uint64_t recorded_peak_bytes_;
};

}  // namespace rankmem::diagnose
