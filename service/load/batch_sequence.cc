#include "service/load/batch_sequence.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "client/transport/repeat_encoder.h"

namespace rankmem::load {
namespace {

using Entry = BatchSequence::Entry;

// Well within the limit of a message.
constexpr size_t kMaxMergedBytes = size_t{1} << 20U;

int64_t EndOf(const v1::EventColumns& events) {
  const uint64_t units =
      std::accumulate(events.time_deltas().begin(), events.time_deltas().end(), uint64_t{0});
  return events.base_time_ns() + static_cast<int64_t>(units * std::max(events.time_unit_ns(), 1U));
}

bool CanMerge(const v1::Batch& first, const v1::Batch& second) {
  const v1::EventColumns& a = first.events();
  const v1::EventColumns& b = second.events();
  return second.sequence() == first.sequence() + 1 && !second.has_checkpoint() &&
         !wire::EndsStep(a) && EndOf(a) == b.base_time_ns() &&
         a.time_unit_ns() == b.time_unit_ns() &&
         first.ByteSizeLong() + second.ByteSizeLong() < kMaxMergedBytes;
}

std::vector<Entry> Merge(const std::vector<v1::Batch>& recording) {
  std::vector<Entry> entries;
  uint64_t step = 0;
  for (const v1::Batch& batch : recording) {
    if (batch.has_checkpoint()) step = batch.checkpoint().step();
    if (!entries.empty() && CanMerge(entries.back().batch, batch)) {
      v1::Batch& merged = entries.back().batch;
      const int64_t base_time_ns = merged.events().base_time_ns();
      if (batch.has_readings()) merged.clear_readings();
      merged.MergeFrom(batch);
      merged.mutable_events()->set_base_time_ns(base_time_ns);
    } else {
      const int64_t before_ns = entries.empty() ? 0 : entries.back().end_ns;
      const int64_t start_ns = batch.has_checkpoint()
                                   ? batch.checkpoint().time_ns()
                                   : std::max(batch.events().base_time_ns(), before_ns);
      entries.push_back({.batch = batch, .step = step, .start_ns = start_ns});
    }
    Entry& entry = entries.back();
    entry.events = entry.batch.events().kinds_size();
    entry.end_ns = std::max(entry.start_ns, EndOf(entry.batch.events()));
    if (wire::EndsStep(batch.events())) ++step;
  }
  return entries;
}

// Repeats the last entry that is a whole step and like the one before. Returns false if none is.
bool CutAtSteadyStep(std::vector<Entry>& entries) {
  const auto without_times = [](const Entry& entry) {
    v1::EventColumns events = entry.batch.events();
    events.clear_base_time_ns();
    events.clear_time_deltas();
    return events.SerializeAsString();
  };
  for (; entries.size() > 2; entries.pop_back()) {
    const Entry& last = entries.back();
    const Entry& before = entries[entries.size() - 2];
    const bool whole =
        wire::EndsStep(last.batch.events()) && entries[entries.size() - 3].step < before.step;
    if (whole && !last.batch.has_checkpoint() && last.batch.texts().empty() &&
        last.batch.sites().parents().empty() && without_times(last) == without_times(before)) {
      entries.push_back(last);  // by which time it is a pattern
      ++entries.back().step;
      return true;
    }
  }
  return false;
}

void EncodeRepeats(std::vector<Entry>& entries) {
  transport::RepeatEncoder repeat_encoder;
  std::shared_ptr<const std::string> pattern;
  for (Entry& entry : entries) {
    repeat_encoder.Encode(entry.batch);
    if (!entry.batch.has_repetition()) continue;
    std::string& bytes = *entry.batch.mutable_repetition()->mutable_pattern();
    if (!bytes.empty()) pattern = std::make_shared<const std::string>(std::exchange(bytes, {}));
    entry.pattern = pattern;
  }
}

}  // namespace

absl::StatusOr<BatchSequence> BatchSequence::From(const std::vector<v1::Batch>& recording,
                                                  Options options) {
  std::vector<Entry> entries = Merge(recording);
  if (options.endless && !CutAtSteadyStep(entries)) {
    return absl::FailedPreconditionError(
        "the recording has no two equal steps in a row, so --steps and --duration have no step to "
        "repeat; record ten steps with the same batch shape");
  }
  if (options.repeats && !options.vary) EncodeRepeats(entries);
  return BatchSequence(options, std::move(entries));
}

uint64_t BatchSequence::StepAt(uint64_t index) const {
  return At(index).step + (index - std::min<uint64_t>(index, entries_.size() - 1));
}

v1::Batch BatchSequence::MakeBatch(uint64_t index, uint32_t rank, int64_t shift_ns) const {
  v1::Batch batch = At(index).batch;
  batch.set_sequence(index + 1);
  if (batch.has_checkpoint())
    batch.mutable_checkpoint()->set_time_ns(batch.checkpoint().time_ns() + shift_ns);
  if (batch.has_events())
    batch.mutable_events()->set_base_time_ns(batch.events().base_time_ns() + shift_ns);
  if (batch.end_ns() > 0) batch.set_end_ns(batch.end_ns() + shift_ns);
  if (batch.has_repetition()) {
    v1::Timing& timing = *batch.mutable_repetition()->mutable_timing();
    timing.set_base_time_ns(timing.base_time_ns() + shift_ns);
  }
  if (options_.vary && batch.has_events() && StepAt(index) > 0) {
    // Up to a quarter more, and never the same in two steps in a row.
    const uint64_t share = 1 + (StepAt(index) * 89 + uint64_t{rank} * 37) % 251;
    for (uint64_t& bytes : *batch.mutable_events()->mutable_sizes())
      bytes += share + bytes * share / 1024;
  }
  return batch;
}

}  // namespace rankmem::load
