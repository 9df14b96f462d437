#include "proto/wire/pattern.h"

#include <algorithm>
#include <utility>

#include "proto/wire/timing.h"

namespace rankmem::wire {

absl::StatusOr<std::shared_ptr<const Pattern>> Pattern::Check(std::string bytes) {
  v1::Batch batch;
  v1::EventColumns& step = *batch.mutable_events();
  const bool parsed =
      bytes.size() <= kMaxBytes && step.ParseFromString(bytes) && step.kinds_size() <= kMaxEvents;
  if (parsed) step.mutable_time_deltas()->Resize(step.kinds_size(), 0);
  if (!parsed || !CheckColumns(batch).ok() || !EndsStep(step) ||
      std::ranges::count(step.kinds(), v1::EVENT_KIND_END_STEP) > 1)
    return absl::InvalidArgumentError(
        "the pattern of a repeating step is not one whole step, or is too large");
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

}  // namespace rankmem::wire
