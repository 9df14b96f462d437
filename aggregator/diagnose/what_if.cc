#include "aggregator/diagnose/what_if.h"

#include <algorithm>
#include <map>

namespace rankmem::diagnose {

WhatIf::WhatIf(const Chunk& chunk, const SiteTraitsTable& traits, Device device)
    : chunk_(chunk),
      traits_(traits),
      device_(device),
      lives_(chunk.allocations.size(), {0, chunk.events.size() + 1}),
      changes_(chunk.events.size() + 2) {
  for (size_t i = 0; i < chunk.events.size(); ++i) {
    const Event& event = chunk.events[i];
    if (event.adds()) lives_[event.subject].first = i + 1;
    if (event.frees()) lives_[event.subject].end = i + 1;
  }
  for (size_t index = 0; index < lives_.size(); ++index) {
    if (chunk.allocations[index].device == device)
      Add(chunk.allocations[index].bytes, lives_[index]);
  }
  recorded_peak_bytes_ = TrainingPeak().bytes;
}

std::vector<uint32_t> WhatIf::Where(absl::FunctionRef<bool(const Allocation&)> chosen) const {
  std::vector<uint32_t> indices;
  for (uint32_t index = 0; index < lives_.size(); ++index) {
    const Allocation& a = chunk_.allocations[index];
    if (a.device == device_ && chosen(a)) indices.push_back(index);
  }
  return indices;
}

Moment WhatIf::HighestOf(const std::vector<uint32_t>& indices) const {
  std::map<size_t, uint64_t> changes;
  for (const uint32_t index : indices) {
    changes[lives_[index].first] += chunk_.allocations[index].bytes;
    changes[lives_[index].end] -= chunk_.allocations[index].bytes;
  }
  uint64_t level = 0;
  Moment highest;
  for (const auto& [moment, bytes] : changes) {
    level += bytes;
    if (level > highest.bytes) highest = {level, moment};
  }
  return highest;
}

void WhatIf::Add(uint64_t bytes, Life life) {
  if (life.first >= life.end) return;
  changes_[life.first] += bytes;
  changes_[life.end] -= bytes;
}

void WhatIf::RemoveFrom(uint32_t index, size_t moment) {
  const Life life = lives_[index];
  Remove(chunk_.allocations[index].bytes, {std::max(moment, life.first), life.end});
}

ActivityPeaks::ByActivity WhatIf::Peaks() const {
  ActivityPeaks peaks(chunk_.step);
  // The moments from one allocation until the next count for the activity of the first.
  const Event* latest = nullptr;
  Moment highest;
  const auto count_latest = [&] {
    if (!latest) return;
    const Allocation& a = chunk_.allocations[latest->subject];
    peaks.Add(a, traits_[a.site], latest->thread, highest);
  };
  uint64_t level = changes_[0];
  for (size_t moment = 1; moment < moments(); ++moment) {
    level += changes_[moment];
    const Event& event = chunk_.events[moment - 1];
    if (event.adds() && chunk_.allocations[event.subject].device == device_) {
      count_latest();
      latest = &event;
      highest = {};
    }
    if (level > highest.bytes) highest = {level, moment};
  }
  count_latest();
  return std::move(peaks).Finish();
}

uint64_t WhatIf::SavedBytes() const {
  return recorded_peak_bytes_ - std::min(recorded_peak_bytes_, TrainingPeak().bytes);
}

}  // namespace rankmem::diagnose
