// RunReplay predicts a rank's peak over the whole run if a saving's advice were followed. It
// replays the steps that could then have that peak: the first two, which hold the set-up and the
// first allocations of the optimizer and DDP, and the highest known step of each activity.
//
// savings.cc makes one for each rank that it examines, and uses it on one thread.
#pragma once

#include <map>
#include <vector>

#include "aggregator/diagnose/savings/savings.h"

namespace rankmem::diagnose {

struct RunEffect {
  uint64_t before_bytes = 0;
  uint64_t after_bytes = 0;
  // These two say where the peak would be.
  Activity activity = Activity::kTraining;
  std::optional<uint64_t> step{};
};

class RunReplay {
 public:
  // `recorded` is the step that the checks have examined. All three must outlive the object.
  RunReplay(Evidence& evidence, const TimeSeries& series, const WhatIf& recorded);

  RunEffect Predict(const StepChange& change);

 private:
  // An Example is a step that stands for one activity.
  struct Example {
    Activity activity = Activity::kTraining;
    std::optional<uint64_t> step{};  // absent if none of the sampled steps has the activity
    uint64_t bytes = 0;  // may be more than the step's own, if a higher one was not sampled
  };

  // Returns by how much the change lowers the activity's peak, or nothing if the events are gone.
  std::optional<uint64_t> FallOf(const Example& example, const StepChange& change);

  Evidence& evidence_;
  const TimeSeries& series_;
  const WhatIf& recorded_;
  std::vector<Example> examples_;                // highest first
  std::map<uint64_t, std::vector<Chunk>> read_;  // by step
};

// Sets the `bytes` of a saving whose `training_bytes` are set. If the run's peak would fall by less
// than that of training, it also says why.
void StateEffect(const RunEffect& effect, v1::Finding& saving);

}  // namespace rankmem::diagnose
