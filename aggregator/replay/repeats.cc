#include "aggregator/replay/repeats.h"

#include <algorithm>
#include <utility>

#include "aggregator/model/status_macros.h"
#include "proto/wire/timing.h"

namespace rankmem {
namespace {

absl::Status CheckRepetition(const v1::Batch& batch, const wire::Pattern* pattern) {
  const v1::Repetition& repetition = batch.repetition();
  const size_t events = repetition.timing().deltas().size();
  const bool alone = batch.texts().empty() && batch.sites().parents().empty() &&
                     !batch.has_checkpoint() && !batch.has_events() &&
                     batch.ending() == v1::ENDING_UNSPECIFIED && batch.lost_events() == 0;
  if (alone && pattern && events > 0 && repetition.first() + events <= pattern->events())
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a repetition is not a stretch of the pattern, or is not alone in its batch");
}

std::vector<uint32_t> GpusOf(const Segment& segment) {
  std::vector<uint32_t> gpus;
  for (const v1::GpuReading& gpu : segment.readings.gpus()) gpus.push_back(gpu.index());
  return gpus;
}

bool HaveEqualReserves(const Segment& a, const Segment& b) {
  return std::ranges::equal(a.devices, b.devices, [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.reserved_bytes == other.second.reserved_bytes;
  });
}

// How many of the oldest allocations are the very same, if each of the others has made way for its
// like with an id that is higher by `shift`.
std::optional<size_t> CountLasting(const std::vector<Allocation>& before,
                                   const std::vector<Allocation>& after, uint64_t shift) {
  if (before.size() != after.size()) return std::nullopt;
  const size_t lasting = std::ranges::mismatch(before, after).in1 - before.begin();
  for (size_t index = lasting; index < before.size(); ++index) {
    Allocation shifted = before[index];
    shifted.id += shift;
    if (shifted != after[index]) return std::nullopt;
  }
  return lasting;
}

// Events name an allocation by its distance from the newest, which only moves along with them if
// the allocation does.
bool TouchesUpTo(const v1::EventColumns& events, uint64_t next_allocation, uint64_t id) {
  for (wire::EventReader reader(events, next_allocation); !reader.done();) {
    const wire::Event event = reader.Next();
    if (wire::kLayouts[event.kind].allocation && event.allocation <= id) return true;
  }
  return false;
}

// Such a step teaches or counts something, so the next would not be the same.
bool LeavesAMark(int kind) {
  return kind == v1::EVENT_KIND_BEGIN_OPERATOR || kind == v1::EVENT_KIND_FAIL ||
         kind == v1::EVENT_KIND_UNMATCHED_FREE || kind == v1::EVENT_KIND_RESTORE;
}

}  // namespace

int64_t RepeatedStep::TimeAfter(size_t events) const {
  if (events == 0) return start_ns;
  for (const uint32_t position : layout.unlogged_events()) events += position < events ? 1 : 0;
  return wire::TimeAfter(timing, events);
}

absl::Status Repeats::Apply(const v1::Batch& batch,
                            const std::shared_ptr<const wire::Pattern>& pattern, Replay::Sink sink,
                            Repeated repeated) {
  if (!batch.has_repetition() || pattern != pattern_) {
    RANKMEM_RETURN_IF_ERROR(Flush());
    steady_.reset();
  }
  if (!batch.has_repetition()) return replay_.Apply(batch, sink);

  RANKMEM_RETURN_IF_ERROR(CheckRepetition(batch, pattern.get()));
  const v1::Repetition& repetition = batch.repetition();
  const std::optional<int64_t> end_ns = wire::EndOf(repetition.timing());
  if (!end_ns) return absl::InvalidArgumentError("a repetition's times are out of range");
  pattern_ = pattern;
  RANKMEM_RETURN_IF_ERROR(replay_.Apply(batch, sink));  // for its readings
  if (!Hold(repetition, *end_ns)) {
    RANKMEM_RETURN_IF_ERROR(Flush());
    return Spell(repetition.first(), repetition.timing(), sink);
  }
  const bool whole = repetition.first() + repetition.timing().deltas().size() == pattern_->events();
  return whole ? EndStep(sink, repeated) : absl::OkStatus();
}

bool Repeats::Hold(const v1::Repetition& repetition, int64_t end_ns) {
  const v1::Timing& timing = repetition.timing();
  if (!held_) {
    if (repetition.first() > 0 || !replay_.at_step_start() ||
        timing.base_time_ns() < replay_.open_segment().end_ns)
      return false;
    held_ = timing;
  } else {
    if (repetition.first() != held_->deltas().size() || timing.base_time_ns() != held_end_ns_ ||
        timing.time_unit_ns() != held_->time_unit_ns())
      return false;
    held_->mutable_deltas()->append(timing.deltas());
    held_->mutable_long_deltas()->MergeFrom(timing.long_deltas());
  }
  held_end_ns_ = end_ns;
  return true;
}

absl::Status Repeats::Flush() {
  const std::optional<v1::Timing> held = std::exchange(held_, std::nullopt);
  if (!held) return absl::OkStatus();
  // Part of a pattern is too short to fill a segment.
  absl::Status status = Spell(0, *held, [](Segment&) { return absl::OkStatus(); });
  if (!status.ok()) replay_.NoteMissingBatches();
  return status;
}

absl::Status Repeats::EndStep(Replay::Sink sink, Repeated repeated) {
  const v1::Timing timing = std::exchange(held_, std::nullopt).value_or(v1::Timing());
  const Segment& open = replay_.open_segment();
  if (!steady_ || steady_->gpus != GpusOf(open)) return ReplayAndCompare(timing, sink);

  steady_->skipped.set_end_ns(held_end_ns_);
  const RepeatedStep step{open.step, steady_->original, open.start_ns,
                          timing,    steady_->layout,   steady_->skipped};
  replay_.Skip(steady_->skipped);
  return repeated(step);
}

absl::Status Repeats::ReplayAndCompare(const v1::Timing& timing, Replay::Sink sink) {
  steady_.reset();
  const Segment before = replay_.open_segment();
  const uint64_t first_allocation = replay_.next_allocation();
  const uint16_t thread = replay_.thread();
  v1::Batch batch;
  *batch.mutable_events() = pattern_->Expand(0, timing);
  RANKMEM_RETURN_IF_ERROR(replay_.Apply(batch, sink));

  const Segment& after = replay_.open_segment();
  const v1::EventColumns& events = batch.events();
  const uint64_t allocations = replay_.next_allocation() - first_allocation;
  const std::optional<size_t> lasting =
      CountLasting(before.allocations, after.allocations, allocations);
  if (!lasting || thread != replay_.thread() || !HaveEqualReserves(before, after) ||
      std::ranges::any_of(events.kinds(), LeavesAMark) ||
      (*lasting > 0 && TouchesUpTo(events, first_allocation, after.allocations[*lasting - 1].id))) {
    return absl::OkStatus();
  }
  Steady& steady = steady_.emplace(Steady{before.step, {}, {}, GpusOf(after)});
  steady.skipped.set_steps(1);
  steady.skipped.set_allocations_per_step(allocations);
  steady.skipped.set_lasting(*lasting);
  for (int position = 0; position < events.kinds_size(); ++position) {
    if (!Replay::IsLogged(events.kinds(position))) steady.layout.add_unlogged_events(position);
  }
  replay_.Shrink();
  return absl::OkStatus();
}

absl::Status Repeats::Spell(size_t first, const v1::Timing& timing, Replay::Sink sink) {
  steady_.reset();
  v1::Batch batch;
  *batch.mutable_events() = pattern_->Expand(first, timing);
  return replay_.Apply(batch, sink);
}

}  // namespace rankmem
