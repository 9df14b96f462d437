// An EncodedStep holds a recorded step as it goes on the wire, with an index of its events, so that
// any part of it becomes a batch by copying. That is what lets one thread act as thousands of
// relays.
//
// A Script owns it. It never changes after it is made, so any number of ranks can read it.
#pragma once

#include <absl/container/node_hash_set.h>

#include <span>
#include <string>
#include <vector>

#include "service/load/packed_column.h"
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
  bool finished() const { return finished_; }
  bool has_resync() const { return resync_.has_value(); }
  Position end() const { return {static_cast<int>(index_.size()) - 1, definitions_.size()}; }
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

  // These two return a part of the step, as if the step had begun at `start_ns`. A batch is meant
  // to be serialized: of its columns, only the sizes can be read or changed before that.
  v1::Batch MakeBatch(Position from, Position to, int64_t start_ns) const;
  v1::Timing MakeTiming(Position from, Position to, int64_t start_ns) const;

  // Returns whether both steps have the same events between these positions, apart from the times.
  bool HasEventsOf(const EncodedStep& other, Position from, Position to) const;

 private:
  // What the events before one event add up to.
  struct IndexEntry {
    int64_t time_ns = 0;
    int sizes = 0;
    int long_deltas = 0;
  };

  void Pack(const v1::EventColumns& events);
  void BuildIndex(const v1::EventColumns& events);
  std::span<const uint64_t> SizesBetween(Position from, Position to) const;

  uint64_t number_;
  bool finished_;
  std::optional<v1::Checkpoint> resync_;
  std::vector<Definitions> definitions_;
  std::optional<v1::Readings> readings_;
  PackedColumn time_deltas_{v1::EventColumns::kTimeDeltasFieldNumber};
  std::vector<PackedColumn> columns_;  // all others but the sizes, which a load test may vary
  std::vector<uint64_t> sizes_;
  size_t event_bytes_ = 0;
  v1::Timing timing_;
  const std::string* pattern_ = nullptr;
  std::vector<IndexEntry> index_;  // has one more entry than there are events
};

}  // namespace rankmem::load
