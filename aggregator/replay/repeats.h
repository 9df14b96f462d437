#pragma once

#include <memory>
#include <optional>

#include "aggregator/replay/replay.h"
#include "proto/wire/repetition.h"

namespace rankmem {

// A step whose events, and so whose results, are those of an earlier one at other times.
struct RepeatedStep {
  uint64_t step = 0;
  uint64_t original = 0;  // the last step that was replayed
  int64_t start_ns = 0;
  const v1::Timing& timing;
  const store::v1::Original& layout;
  const store::v1::SkippedSteps& skipped;  // this one step

  // When the first `events` of the original's segment have happened in this step.
  int64_t TimeAfter(size_t events) const;
};

// Stands before a Replay, and spares it the steps that repeat.
//
// It holds a step's repetitions back until the step ends. Once a replayed step has left the live
// allocations as it found them, every equal step after it must do the same and have the same
// results, so those are skipped. Anything else is spelled out and replayed.
class Repeats {
 public:
  using Repeated = absl::FunctionRef<absl::Status(const RepeatedStep&)>;

  explicit Repeats(Replay& replay) : replay_(replay) {}

  // Like Replay::Apply. `pattern` is that of the batch's connection, or null.
  absl::Status Apply(const v1::Batch& batch, const std::shared_ptr<const wire::Pattern>& pattern,
                     Replay::Sink sink, Repeated repeated);
  // Replays what is held back. Call it before looking at the replay's open segment.
  absl::Status Flush();
  // The next step is replayed, whatever it is.
  void ForgetOriginal() { steady_.reset(); }

  bool holds_events() const { return held_.has_value(); }
  // The time of the latest event.
  int64_t end_ns() const { return held_ ? held_end_ns_ : replay_.open_segment().end_ns; }
  const std::shared_ptr<const wire::Pattern>& pattern() const { return pattern_; }
  void set_pattern(std::shared_ptr<const wire::Pattern> pattern) { pattern_ = std::move(pattern); }

 private:
  struct Steady {
    uint64_t original = 0;
    store::v1::Original layout;
    store::v1::SkippedSteps skipped;
    std::vector<uint32_t> gpus;  // those with readings, which each have a summary
  };

  bool Hold(const v1::Repetition& repetition, int64_t end_ns);
  absl::Status EndStep(Replay::Sink sink, Repeated repeated);
  absl::Status ReplayAndCompare(const v1::Timing& timing, Replay::Sink sink);
  absl::Status Spell(size_t first, const v1::Timing& timing, Replay::Sink sink);

  Replay& replay_;
  std::shared_ptr<const wire::Pattern> pattern_;
  std::optional<v1::Timing> held_;  // of the pattern's first events
  int64_t held_end_ns_ = 0;
  std::optional<Steady> steady_;
};

}  // namespace rankmem
