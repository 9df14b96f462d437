// ClockOffset estimates what must be added to a rank's clock to get the aggregator's.
//
// A message's time of arrival minus its time of sending is the offset plus a delay. The least such
// difference is therefore the best estimate. It is too high by the quickest trip, which is about
// equal for all ranks. Samples expire, because clocks drift.
//
// The RankStreams of one host share an object, to which the ingest thread adds the samples. Any
// thread may read the offset.
#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>

namespace rankmem {

class ClockOffset {
 public:
  static constexpr int64_t kWindowNs = 20'000'000'000;

  // `guess_ns` holds until the first sample.
  explicit ClockOffset(int64_t guess_ns) : offset_ns_(guess_ns) {}

  void AddSample(int64_t sent_ns, int64_t received_ns) {
    if (received_ns - window_start_ns_ > kWindowNs) {
      previous_least_ns_ = least_ns_;
      least_ns_ = kNone;
      window_start_ns_ = received_ns;
    }
    least_ns_ = std::min(least_ns_, received_ns - sent_ns);
    offset_ns_ = std::min(least_ns_, previous_least_ns_);
  }

  int64_t offset_ns() const { return offset_ns_; }

 private:
  static constexpr int64_t kNone = std::numeric_limits<int64_t>::max();

  std::atomic<int64_t> offset_ns_;
  int64_t window_start_ns_ = 0;
  int64_t least_ns_ = kNone;
  int64_t previous_least_ns_ = kNone;
};

}  // namespace rankmem
