#include "client/transport/repeat_encoder.h"

#include <algorithm>
#include <utility>

#include "proto/wire/pattern.h"
#include "proto/wire/timing.h"

namespace rankmem::transport {
namespace {

bool IsPartOf(const v1::EventColumns& piece, v1::EventColumns& whole, wire::Rows first) {
  bool equal = true;
  wire::ForEachColumn(piece, whole, [&](const auto& part, const auto& all, int wire::Rows::* rows) {
    equal = equal && first.*rows + part.size() <= all.size() &&
            std::equal(part.begin(), part.end(), all.begin() + first.*rows);
  });
  return equal;
}

bool AreEqual(const v1::EventColumns& a, v1::EventColumns& b) {
  return wire::RowsIn(a) == wire::RowsIn(b) && IsPartOf(a, b, {});
}

}  // namespace

void RepeatEncoder::Encode(v1::Batch& batch) {
  const v1::EventColumns& events = batch.events();
  const wire::Rows first = wire::RowsIn(step_);
  const bool ends_step = wire::EndsStep(events);
  follows_pattern_ =
      follows_pattern_ && wire::HasOnlyEvents(batch) && IsPartOf(events, pattern_, first);
  if (first.events <= wire::Pattern::kMaxEvents)
    wire::ForEachColumn(
        events, step_, [](const auto& part, auto& all, int wire::Rows::*) { all.MergeFrom(part); });

  if (follows_pattern_) {
    v1::Repetition& repetition = *batch.mutable_repetition();
    repetition.set_pattern(std::exchange(unsent_pattern_, {}));
    repetition.set_first(first.events);
    *repetition.mutable_timing() = wire::TimingOf(events);
    batch.clear_events();
  }
  if (ends_step) EndStep();
}

void RepeatEncoder::EndStep() {
  const bool fits = wire::EndsStep(step_) && step_.kinds_size() <= wire::Pattern::kMaxEvents;
  if (!follows_pattern_ && fits && AreEqual(step_, step_before_) &&
      step_.ByteSizeLong() <= wire::Pattern::kMaxBytes) {
    pattern_ = step_;
    unsent_pattern_ = pattern_.SerializeAsString();
  }
  follows_pattern_ = true;
  step_before_.Swap(&step_);
  step_.Clear();
}

}  // namespace rankmem::transport
