// A ReplayedStream produces the requests that a relay would send if its rank played a Script. It
// cuts a batch at the end of each step, at the limit of a batch's size, and whenever the relay
// would flush. It keeps each batch until that is acknowledged, and sends a resync to an aggregator
// that asks for one or has lost its data.
//
// It keeps only where each batch begins and ends, so a long backlog takes little memory.
//
// A ReplayedRank owns it. It knows neither gRPC nor a clock, and is not thread-safe.
#pragma once

#include <deque>
#include <memory>
#include <optional>

#include "service/load/pattern_follower.h"
#include "service/load/script.h"

namespace rankmem::load {

class ReplayedStream {
 public:
  struct Options {
    bool repeats = true;  // abbreviates the steps that repeat
    bool vary = false;    // changes the sizes by rank and step, so that no step repeats
  };

  // What one response has acknowledged for the first time.
  struct Stored {
    uint64_t steps = 0;
    uint64_t events = 0;
    std::optional<int64_t> oldest_flush_ns{};
  };

  // The rank begins its first step at `start_ns`. The script must outlive the stream.
  ReplayedStream(const Script& script, Options options, uint32_t rank, int64_t start_ns);

  // Begins again with the oldest batch that is not acknowledged, and without a pattern.
  void BeginConnection();
  // Adds the batches that the relay has by `now_ns`, as far as they fit in one request.
  void Fill(v1::IngestRequest& request, int64_t now_ns);
  Stored HandleResponse(const v1::IngestResponse& response);
  // Ends the stream before the first step that begins at `time_ns` or later.
  void StopAt(int64_t time_ns) { stop_ns_ = std::min(stop_ns_, time_ns); }

  // Until this time, Fill has no batch that it does not have now.
  int64_t next_flush_ns() const { return flush_ns_; }
  // Returns whether the stream's last batch is acknowledged.
  bool done() const { return ended_ && unacknowledged_.empty(); }

 private:
  struct Place {
    uint64_t index = 0;    // of a step in the script
    int64_t start_ns = 0;  // of that step
    EncodedStep::Position position{};
  };

  // A batch that has been cut. It is part of a step, unless `other` holds a resync or the ending.
  struct Cut {
    uint64_t sequence = 0;
    int64_t flush_ns = 0;
    Place from;
    EncodedStep::Position to{};
    bool has_readings = false;
    std::unique_ptr<v1::Batch> other{};
  };

  // Returns false if the relay has no more batches by `now_ns`.
  bool CutNext(int64_t now_ns);
  void CutUpTo(EncodedStep::Position to);
  void CutOther(v1::Batch batch);
  void SleepUntil(int64_t time_ns);
  std::vector<v1::Batch> MakeResync(const Place& place) const;
  void ResyncBeforeUnacknowledged();
  size_t EstimateBytes(const Cut& cut) const;
  v1::Batch MakeBatch(const Cut& cut);

  const Script& script_;
  Options options_;
  uint32_t rank_;

  Place next_;  // the first that is in no batch yet
  uint64_t last_sequence_ = 0;
  int64_t flush_ns_;  // when the relay next takes the events that have happened
  bool found_events_ = false;
  uint32_t requested_interval_ms_ = 0;
  int64_t readings_due_ns_ = 0;
  int64_t stop_ns_ = INT64_MAX;
  bool ended_ = false;

  std::deque<Cut> unacknowledged_;
  size_t sent_ = 0;  // of those, on this connection
  uint64_t acknowledged_ = 0;
  uint64_t resync_sequence_ = 0;  // of the latest resync that the aggregator has asked for
  std::optional<PatternFollower> follower_;
};

}  // namespace rankmem::load
