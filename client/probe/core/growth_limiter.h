// A GrowthLimiter tells a collection that is filling up from one that grows for ever. A program
// shows its code and its names within a few steps, while one that generates them has new ones in
// step after step. So the limiter counts the steps in which a collection gains members.
//
// NameLimiter and FrameSites own one for each collection, under the probe's lock.
#pragma once

#include <cstdint>

namespace rankmem::probe {

class GrowthLimiter {
 public:
  struct Limit {
    uint32_t steps = 0;  // in how many different steps members may be added
    uint32_t members = UINT32_MAX;
  };

  // Counts a new member and returns true, unless that would exceed `limit`.
  bool Add(uint64_t step, Limit limit) {
    const uint32_t steps = steps_ + (step == last_step_ ? 0 : 1);
    if (steps > limit.steps || members_ >= limit.members) return false;
    last_step_ = step;
    steps_ = steps;
    ++members_;
    return true;
  }

 private:
  uint64_t last_step_ = UINT64_MAX;
  uint32_t steps_ = 0;
  uint32_t members_ = 0;
};

}  // namespace rankmem::probe
