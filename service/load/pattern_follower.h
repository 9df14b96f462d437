// A PatternFollower abbreviates the repeating steps of one connection of a load test, exactly as a
// relay's RepeatEncoder would. That class keeps copies of three steps, which would take gigabytes
// for thousands of ranks. This one only points to the script's steps.
//
// A ReplayedStream owns one for each connection. It must see every batch of it, in order.
#pragma once

#include "service/load/encoded_step.h"

namespace rankmem::load {

class PatternFollower {
 public:
  using Position = EncodedStep::Position;

  // Returns whether this part of the step would be abbreviated if it came next.
  bool Follows(const EncodedStep& step, Position from, Position to) const;
  // Returns the next batch, with either its events or a v1::Repetition.
  v1::Batch MakeBatch(const EncodedStep& step, Position from, Position to, int64_t start_ns);
  // Takes note of a batch that is not part of any step of the script.
  void NoteOtherBatch() { follows_pattern_ = saw_whole_step_ = false; }

 private:
  const EncodedStep* pattern_ = nullptr;
  const std::string* step_before_ = nullptr;
  bool pattern_is_sent_ = false;
  bool follows_pattern_ = false;  // so far in this step
  bool saw_whole_step_ = true;    // so far in this step
  int next_event_ = 0;
};

}  // namespace rankmem::load
