// WhatIf predicts the peaks of one step on one device if some of its allocations were removed,
// added or freed at other times. It counts time in moments: moment n is the state after the chunk's
// first n events.
//
// A check for a saving changes a WhatIf, on one thread. The chunk and the traits must outlive it.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <vector>

#include "aggregator/analysis/activity_peaks.h"
#include "aggregator/model/chunk.h"

namespace rankmem::diagnose {

class WhatIf {
 public:
  // An allocation is live from the moment `first` up to, but not including, the moment `end`.
  struct Life {
    size_t first = 0;
    size_t end = 0;

    bool contains(size_t moment) const { return first <= moment && moment < end; }
  };

  WhatIf(const Chunk& chunk, const SiteTraitsTable& traits, Device device);

  const Chunk& chunk() const { return chunk_; }
  const SiteTraitsTable& traits() const { return traits_; }
  Device device() const { return device_; }
  size_t moments() const { return changes_.size() - 1; }

  // These four are about the step as it was recorded.
  Life LifeOf(uint32_t index) const { return lives_[index]; }
  // Returns the moment of an allocation, or moments() for an index beyond the last.
  size_t BirthOf(size_t index) const {
    return index < lives_.size() ? lives_[index].first : moments();
  }
  // Returns the indices of the allocations on the device for which `chosen` returns true.
  std::vector<uint32_t> Where(absl::FunctionRef<bool(const Allocation&)> chosen) const;
  // Returns the most bytes that these allocations held at once, and when that was.
  Moment HighestOf(const std::vector<uint32_t>& indices) const;

  void Add(uint64_t bytes, Life life);
  void Remove(uint64_t bytes, Life life) { Add(-bytes, life); }
  void Remove(uint32_t index) { RemoveFrom(index, 0); }
  // Frees an allocation at `moment`, unless it is freed before that anyway.
  void RemoveFrom(uint32_t index, size_t moment);

  // Returns the peak of each activity in the changed step.
  ActivityPeaks::ByActivity Peaks() const;
  Moment TrainingPeak() const { return Peaks()[static_cast<size_t>(Activity::kTraining)]; }
  // Returns by how much the changes lower the peak of training, or 0 if they raise it.
  uint64_t SavedBytes() const;

 private:
  const Chunk& chunk_;
  const SiteTraitsTable& traits_;
  Device device_;
  std::vector<Life> lives_;
  std::vector<uint64_t> changes_;  // in bytes, by moment; a decrease wraps around
  uint64_t recorded_peak_bytes_;   // of training
};

}  // namespace rankmem::diagnose
