// A Script is the series of steps that a rank of a load test plays: those of one rank's recording,
// and after them its loop for as long as it takes.
//
// The caller of GenerateLoad owns it. It never changes after it is made, so any number of ranks can
// read it.
#pragma once

#include <absl/status/statusor.h>

#include <limits>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "service/load/encoded_step.h"

namespace rankmem::load {

class Script {
 public:
  static constexpr uint64_t kEndless = std::numeric_limits<uint64_t>::max();

  struct Options {
    std::optional<uint64_t> steps{};  // by default, the recording is played once
    int64_t step_interval_ns = 0;     // each step is stretched to this; 0 keeps the recorded times
  };

  // The batches must have passed CheckColumns. They must have a resync, as every stream's first
  // has.
  static absl::StatusOr<Script> From(std::span<const v1::Batch> recording, Options options);

  // The steps are indexed from 0. A step with a resync within it has two indices.
  uint64_t size() const { return size_; }
  const EncodedStep& At(uint64_t index) const { return steps_[Fold(index)]; }
  uint64_t NumberAt(uint64_t index) const;
  // Returns the time from the step's start to that of the next.
  int64_t LengthNsAt(uint64_t index) const { return lengths_ns_[Fold(index)]; }

  // Returns the batch that follows the last step, which has ended at `end_ns`.
  v1::Batch MakeEnding(int64_t end_ns) const;
  // Returns the unnumbered batches of a resync at a place in the script, which a rank has reached
  // at `time_ns`. This goes through all events before that place, so it is slow.
  std::vector<v1::Batch> MakeResync(uint64_t index, EncodedStep::Position position,
                                    int64_t time_ns) const;

 private:
  Script() = default;

  void Append(std::vector<RecordedStep> steps, uint32_t time_unit_ns, int64_t step_interval_ns);
  // Returns the index of the same step in the first of the loop's rounds that `steps_` has.
  uint64_t Fold(uint64_t index) const;

  absl::node_hash_set<std::string> patterns_;
  std::vector<EncodedStep> steps_;  // the recorded ones, and then the loop
  std::vector<int64_t> lengths_ns_;
  size_t loop_size_ = 0;
  bool leaks_ = false;
  uint64_t size_ = 0;
  v1::Batch ending_;  // its `end_ns` counts from the end of the last step
};

// Returns the batch that ends a stream in an orderly way.
v1::Batch MakeStop(int64_t end_ns);

}  // namespace rankmem::load
