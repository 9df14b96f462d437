#include "proto/wire/repetition.h"

#include <algorithm>
#include <utility>

#include "proto/wire/timing.h"

namespace rankmem::wire {
namespace {

// Calls `visit` for each column but the times, with that of either and its member of Rows.
template <typename Visit>
void ForEachColumn(const v1::EventColumns& from, v1::EventColumns& to, Visit visit) {
  visit(from.kinds(), *to.mutable_kinds(), &Rows::events);
  visit(from.allocations(), *to.mutable_allocations(), &Rows::allocations);
  visit(from.sizes(), *to.mutable_sizes(), &Rows::sizes);
  visit(from.sites(), *to.mutable_sites(), &Rows::sites);
  visit(from.devices(), *to.mutable_devices(), &Rows::devices);
  visit(from.values(), *to.mutable_values(), &Rows::values);
}

bool IsStretchOf(const v1::EventColumns& stretch, v1::EventColumns& whole, Rows first) {
  bool equal = true;
  ForEachColumn(stretch, whole, [&](const auto& part, const auto& all, int Rows::* rows) {
    equal = equal && first.*rows + part.size() <= all.size() &&
            std::equal(part.begin(), part.end(), all.begin() + first.*rows);
  });
  return equal;
}

bool AreEqual(const v1::EventColumns& a, v1::EventColumns& b) {
  return RowsIn(a) == RowsIn(b) && IsStretchOf(a, b, {});
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Pattern>> Pattern::Check(std::string bytes) {
  v1::Batch batch;
  v1::EventColumns& step = *batch.mutable_events();
  const bool parsed =
      bytes.size() <= kMaxBytes && step.ParseFromString(bytes) && step.kinds_size() <= kMaxEvents;
  if (parsed) step.mutable_time_deltas()->Resize(step.kinds_size(), 0);
  if (!parsed || !CheckColumns(batch).ok() || !EndsStep(step) ||
      std::ranges::count(step.kinds(), v1::EVENT_KIND_END_STEP) > 1)
    return absl::InvalidArgumentError("a pattern is not one whole step, or is too large");
  return std::shared_ptr<const Pattern>(new Pattern(std::move(bytes), step.kinds_size()));
}

v1::EventColumns Pattern::Expand(size_t first, const v1::Timing& timing) const {
  v1::EventColumns whole;
  v1::EventColumns stretch;
  if (!whole.ParseFromString(bytes_)) return stretch;  // Check has shown that it does
  const Rows begin = RowsOfFirst(whole, static_cast<int>(first));
  const Rows end = RowsOfFirst(whole, static_cast<int>(first + timing.deltas().size()));
  ForEachColumn(whole, stretch, [&](const auto& all, auto& part, int Rows::* rows) {
    part.Add(all.begin() + begin.*rows, all.begin() + end.*rows);
  });
  const std::vector<uint64_t> deltas = DeltasOf(timing);
  stretch.mutable_time_deltas()->Add(deltas.begin(), deltas.end());
  stretch.set_base_time_ns(timing.base_time_ns());
  stretch.set_time_unit_ns(timing.time_unit_ns());
  return stretch;
}

void Shortener::Shorten(v1::Batch& batch) {
  const v1::EventColumns& events = batch.events();
  const Rows first = RowsIn(step_);
  const bool ends_step = EndsStep(events);
  follows_pattern_ =
      follows_pattern_ && HasOnlyEvents(batch) && IsStretchOf(events, pattern_, first);
  if (first.events <= Pattern::kMaxEvents)
    ForEachColumn(events, step_,
                  [](const auto& part, auto& all, int Rows::*) { all.MergeFrom(part); });

  if (follows_pattern_) {
    v1::Repetition& repetition = *batch.mutable_repetition();
    repetition.set_pattern(std::exchange(unsent_pattern_, {}));
    repetition.set_first(first.events);
    *repetition.mutable_timing() = TimingOf(events);
    batch.clear_events();
  }
  if (ends_step) EndStep();
}

void Shortener::EndStep() {
  const bool fits = EndsStep(step_) && step_.kinds_size() <= Pattern::kMaxEvents;
  if (!follows_pattern_ && fits && AreEqual(step_, step_before_) &&
      step_.ByteSizeLong() <= Pattern::kMaxBytes) {
    pattern_ = step_;
    unsent_pattern_ = pattern_.SerializeAsString();
  }
  follows_pattern_ = true;
  step_before_.Swap(&step_);
  step_.Clear();
}

}  // namespace rankmem::wire
