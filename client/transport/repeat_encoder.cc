#include "client/transport/repeat_encoder.h"

#include <algorithm>
#include <utility>

#include "proto/wire/pattern.h"
#include "proto/wire/timing.h"

namespace rankmem::transport {
namespace {

bool AreEqual(const v1::EventColumns& a, const v1::EventColumns& b) {
  return wire::RowsIn(a) == wire::RowsIn(b) && IsPartOf(a, b, {});
}

}  // namespace

bool IsPartOf(const v1::EventColumns& piece, const v1::EventColumns& whole, wire::Rows first) {
  const auto matches = [](const auto& part, const auto& all, int row) {
    return row + part.size() <= all.size() &&
           std::equal(part.begin(), part.end(), all.begin() + row);
  };
  return matches(piece.kinds(), whole.kinds(), first.events) &&
         matches(piece.allocations(), whole.allocations(), first.allocations) &&
         matches(piece.sizes(), whole.sizes(), first.sizes) &&
         matches(piece.sites(), whole.sites(), first.sites) &&
         matches(piece.devices(), whole.devices(), first.devices) &&
         matches(piece.values(), whole.values(), first.values);
}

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
