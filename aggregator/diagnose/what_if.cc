#include "aggregator/diagnose/what_if.h"

#include <algorithm>
#include <map>

namespace rankmem::diagnose {

WhatIf::WhatIf(const Chunk& chunk, Device device)
    : chunk_(chunk),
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
  recorded_peak_bytes_ = Peak().second;
}

uint64_t WhatIf::HighestOf(const std::vector<uint32_t>& indices) const {
  std::map<size_t, uint64_t> changes;
  for (const uint32_t index : indices) {
    changes[lives_[index].first] += chunk_.allocations[index].bytes;
    changes[lives_[index].end] -= chunk_.allocations[index].bytes;
  }
  uint64_t level = 0;
  uint64_t highest = 0;
  for (const auto& [moment, bytes] : changes) highest = std::max(highest, level += bytes);
  return highest;
}

void WhatIf::Add(uint64_t bytes, Life life) {
  if (life.first >= life.end) return;
  changes_[life.first] += bytes;
  changes_[life.end] -= bytes;
}

uint64_t WhatIf::SavedBytes() const {
  return recorded_peak_bytes_ - std::min(recorded_peak_bytes_, Peak().second);
}

std::pair<size_t, uint64_t> WhatIf::Peak() const {
  uint64_t level = 0;
  std::pair<size_t, uint64_t> peak;
  for (size_t moment = 0; moment < changes_.size(); ++moment) {
    level += changes_[moment];
    if (level > peak.second) peak = {moment, level};
  }
  return peak;
}

}  // namespace rankmem::diagnose
