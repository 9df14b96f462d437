#include "service/load/pattern_follower.h"

#include <utility>

namespace rankmem::load {

bool PatternFollower::Follows(const EncodedStep& step, Position from, Position to) const {
  const bool only_events = from.definitions == to.definitions && !step.has_resync();
  return pattern_ != nullptr && follows_pattern_ && only_events &&
         step.HasEventsOf(*pattern_, from, to);
}

v1::Batch PatternFollower::MakeBatch(const EncodedStep& step, Position from, Position to,
                                     int64_t start_ns) {
  v1::Batch batch;
  follows_pattern_ = Follows(step, from, to);
  if (follows_pattern_) {
    v1::Repetition& repetition = *batch.mutable_repetition();
    if (!std::exchange(pattern_is_sent_, true)) repetition.set_pattern(*pattern_->pattern());
    repetition.set_first(from.event);
    *repetition.mutable_timing() = step.MakeTiming(from, to, start_ns);
  } else {
    batch = step.MakeBatch(from, to, start_ns);
  }
  saw_whole_step_ &= from.event == std::exchange(next_event_, to.event);
  if (to != step.end() || !step.finished()) return batch;

  const std::string* events = saw_whole_step_ ? step.pattern() : nullptr;
  if (!follows_pattern_ && events && events == step_before_) {
    pattern_ = &step;
    pattern_is_sent_ = false;
  }
  step_before_ = events;
  follows_pattern_ = saw_whole_step_ = true;
  next_event_ = 0;
  return batch;
}

}  // namespace rankmem::load
