// An EncodedStep holds a recorded step in the columns of a batch, with an index of its events, so
// that any part of it becomes a batch by copying. That is what lets one thread act as thousands of
// relays.
//
// A Script owns it. It never changes after it is made, so any number of ranks can read it.
#pragma once

#include <absl/container/node_hash_set.h>

#include <string>
#include <vector>

#include "service/load/recorded_step.h"

namespace rankmem::load {

class EncodedStep {
 public:
  // A place within a step, as the numbers of events and of Definitions that come before it.
  struct Position {
    int event = 0;
    size_t definitions = 0;

    bool operator==(const Position&) const = default;
  };

  // The step's pattern is kept in `patterns`, which must outlive it.
  EncodedStep(RecordedStep step, uint32_t time_unit_ns, absl::node_hash_set<std::string>& patterns);

  uint64_t number() const { return number_; }
  bool finished() const { return wire::EndsStep(events_); }
  bool has_resync() const { return resync_.has_value(); }
  Position end() const { return {events_.kinds_size(), definitions_.size()}; }
  const std::optional<v1::Readings>& readings() const { return readings_; }
  // Returns the step as a connection's pattern, or null if it cannot be one. Steps with equal
  // events return the same pointer.
  const std::string* pattern() const { return pattern_; }

  // Returns how long after the step's start the first `events` events have all happened.
  int64_t TimeAfter(int events) const { return index_[events].time_ns; }
  // Returns where a batch ends that begins at `from`, and is cut `elapsed_ns` into the step.
  Position EndOfBatch(Position from, int64_t elapsed_ns) const;
  // Returns about how many bytes MakeBatch's result takes on the wire.
  size_t EstimateBytes(Position from, Position to) const;

  // These two return a part of the step, as if the step had begun at `start_ns`.
  v1::Batch MakeBatch(Position from, Position to, int64_t start_ns) const;
  v1::Timing MakeTiming(Position from, Position to, int64_t start_ns) const;

  // Returns whether both steps have the same events between these positions, apart from the times.
  bool HasEventsOf(const EncodedStep& other, Position from, Position to) const;

 private:
  // What the events before one event add up to.
  struct IndexEntry {
    int64_t time_ns = 0;
    wire::Rows rows;
    int long_deltas = 0;
  };

  void BuildIndex();

  uint64_t number_;
  std::optional<v1::Checkpoint> resync_;
  std::vector<Definitions> definitions_;
  std::optional<v1::Readings> readings_;
  v1::EventColumns events_;
  size_t event_bytes_ = 0;
  v1::Timing timing_;
  const std::string* pattern_ = nullptr;
  std::vector<IndexEntry> index_;  // has one more entry than there are events
};

}  // namespace rankmem::load
