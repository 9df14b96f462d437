#include "aggregator/analysis/repeat_detector.h"

#include <algorithm>
#include <utility>

#include "aggregator/analysis/usage.h"
#include "aggregator/model/status_macros.h"
#include "proto/wire/timing.h"

namespace rankmem {
namespace {

absl::Status CheckRepetition(const v1::Batch& batch, const wire::Pattern* pattern) {
  const v1::Repetition& repetition = batch.repetition();
  const size_t events = repetition.timing().deltas().size();
  const bool alone =
      batch.texts().empty() && batch.sites().parents().empty() && !batch.has_checkpoint() &&
      !batch.has_events() && batch.ending() == v1::ENDING_UNSPECIFIED && batch.lost_events() == 0 &&
      !batch.has_layout() && !batch.has_failure() && !batch.has_shapes() && !batch.has_census();
  if (alone && pattern && events > 0 && repetition.first() + events <= pattern->events())
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "a repetition is not a stretch of the pattern, or is not alone in its batch");
}

std::vector<uint32_t> GpusOf(const Chunk& chunk) {
  std::vector<uint32_t> gpus;
  for (const v1::GpuReading& gpu : chunk.readings.gpus()) gpus.push_back(gpu.index());
  return gpus;
}

bool HaveEqualReserves(const Chunk& a, const Chunk& b) {
  return std::ranges::equal(a.devices, b.devices, [](const auto& one, const auto& other) {
    return one.first == other.first && one.second.reserved_bytes == other.second.reserved_bytes;
  });
}

// Compares the live allocations before and after a step that has made `shift` allocations. The
// oldest ones, such as the weights, may be the very same, and the result is their number. Each of
// the others, such as a gradient, must have been replaced by an equal one whose id is higher by
// `shift`. If one has not, the step has changed what is live, and there is no result.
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

// An event names an allocation by its distance from the newest one. If it names one that lasts, the
// same event in the next step means a different allocation.
bool TouchesUpTo(const v1::EventColumns& events, uint64_t next_allocation, uint64_t id) {
  for (wire::EventReader reader(events, next_allocation); !reader.done();) {
    const wire::Event event = reader.Next();
    if (wire::kLayouts[event.kind].allocation && event.allocation <= id) return true;
  }
  return false;
}

// An event of such a kind changes more than the live allocations: it adds to what is learned about
// sites, or to a count. Its step must therefore be analysed every time.
bool HasSideEffects(int kind) {
  return kind == v1::EVENT_KIND_BEGIN_OPERATOR || kind == v1::EVENT_KIND_FAIL ||
         kind == v1::EVENT_KIND_UNMATCHED_FREE || kind == v1::EVENT_KIND_RESTORE;
}

// Part of a pattern is too short to fill a chunk, so nothing arrives here.
absl::Status NoChunkCloses(Chunk& /*chunk*/) { return absl::OkStatus(); }

// Returns when the first `events` of the original's chunk have happened in the repeated step.
int64_t TimeAfter(const SharedDetail& detail, size_t events) {
  if (events == 0) return detail.start_ns;
  for (const uint32_t position : detail.unlogged_events) events += position < events ? 1 : 0;
  return wire::TimeAfter(detail.timing, events);
}

}  // namespace

AnalysedStep RepeatedStep::Share(StepSummary& summary, int64_t clock_offset_ns) const {
  for (auto& [device, of_device] : summary) {
    v1::Step& figures = of_device.step;
    figures.set_step(step);
    figures.set_start_time_ns(detail.start_ns + clock_offset_ns);
    figures.set_peak_time_ns(TimeAfter(detail, of_device.events_to_peak) + clock_offset_ns);
    figures.set_end_time_ns(end_ns + clock_offset_ns);
    figures.clear_host_usage();
    figures.clear_gpu_usage();
    AddUsage(after, device, figures);
  }
  return {step, /*lost_events=*/false, clock_offset_ns, summary, summary, detail};
}

absl::Status RepeatDetector::ReadPattern(const v1::Batch& batch, ConnectionContext& connection) {
  if (const std::string& bytes = batch.repetition().pattern(); !bytes.empty()) {
    RANKMEM_ASSIGN_OR_RETURN(connection.pattern_, tables_.SharePattern(bytes));
  }
  return absl::OkStatus();
}

absl::Status RepeatDetector::Apply(const v1::Batch& batch, ConnectionContext& connection,
                                   ChunkSink chunk_sink, RepeatSink repeat_sink) {
  RANKMEM_RETURN_IF_ERROR(ReadPattern(batch, connection));
  skipped_last_batch_ = false;
  if (!batch.has_repetition() || connection.pattern_ != pattern_) {
    RANKMEM_RETURN_IF_ERROR(Flush());
    original_.reset();
  }
  if (!batch.has_repetition()) return tracker_.Apply(batch, chunk_sink);

  RANKMEM_RETURN_IF_ERROR(CheckRepetition(batch, connection.pattern_.get()));
  const v1::Repetition& repetition = batch.repetition();
  const std::optional<int64_t> end_ns = wire::EndOf(repetition.timing());
  if (!end_ns) return absl::InvalidArgumentError("a repetition's times are out of range");
  if (connection.pattern_ != pattern_) {
    pattern_ = connection.pattern_;
    journal_lacks_pattern_ = true;
  }
  RANKMEM_RETURN_IF_ERROR(tracker_.Apply(batch, chunk_sink));  // This takes in the readings.
  if (!Hold(repetition, *end_ns)) {
    RANKMEM_RETURN_IF_ERROR(Flush());
    original_.reset();
    return tracker_.Apply(Expand(repetition.first(), repetition.timing()), chunk_sink);
  }
  const bool whole = repetition.first() + repetition.timing().deltas().size() == pattern_->events();
  return whole ? EndStep(chunk_sink, repeat_sink) : absl::OkStatus();
}

bool RepeatDetector::Hold(const v1::Repetition& repetition, int64_t end_ns) {
  const v1::Timing& timing = repetition.timing();
  if (!held_) {
    if (repetition.first() > 0 || !tracker_.at_step_start() ||
        timing.base_time_ns() < tracker_.open_chunk().end_ns)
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

absl::Status RepeatDetector::Flush() {
  const std::optional<v1::Timing> held = std::exchange(held_, std::nullopt);
  if (!held) return absl::OkStatus();
  original_.reset();
  absl::Status status = tracker_.Apply(Expand(0, *held), &NoChunkCloses);
  if (!status.ok()) tracker_.NoteMissingBatches();
  return status;
}

AllocationTracker RepeatDetector::CopyTracker() const {
  AllocationTracker copy = tracker_;
  if (held_ && !copy.Apply(Expand(0, *held_), &NoChunkCloses).ok()) copy.NoteMissingBatches();
  return copy;
}

absl::Status RepeatDetector::EndStep(ChunkSink chunk_sink, RepeatSink repeat_sink) {
  const v1::Timing timing = std::exchange(held_, std::nullopt).value_or(v1::Timing());
  const Chunk& open = tracker_.open_chunk();
  if (!original_ || original_->gpus != GpusOf(open)) return AnalyseAndCompare(timing, chunk_sink);

  const RepeatedStep step{open.step,
                          held_end_ns_,
                          open,
                          {original_->step, open.start_ns, timing, original_->unlogged_events}};
  original_->effect.set_end_ns(held_end_ns_);
  tracker_.Skip(original_->effect);
  skipped_last_batch_ = true;
  return repeat_sink(step);
}

absl::Status RepeatDetector::AnalyseAndCompare(const v1::Timing& timing, ChunkSink chunk_sink) {
  original_.reset();
  const Chunk before = tracker_.open_chunk();
  const uint64_t first_allocation = tracker_.next_allocation();
  const uint16_t thread = tracker_.thread();
  const std::optional<uint64_t> newest_member = tracker_.grouper().newest_member();
  const v1::Batch batch = Expand(0, timing);
  RANKMEM_RETURN_IF_ERROR(tracker_.Apply(batch, chunk_sink));

  const Chunk& after = tracker_.open_chunk();
  const v1::EventColumns& events = batch.events();
  const uint64_t allocations = tracker_.next_allocation() - first_allocation;
  const std::optional<size_t> lasting =
      CountLasting(before.allocations, after.allocations, allocations);
  if (!lasting || thread != tracker_.thread() || !HaveEqualReserves(before, after) ||
      std::ranges::any_of(events.kinds(), HasSideEffects)) {
    return absl::OkStatus();
  }
  const Grouper& grouper = tracker_.grouper();
  std::optional<uint64_t> newest_lasting = newest_member;
  if (*lasting > 0)
    newest_lasting = std::max(newest_member.value_or(0), after.allocations[*lasting - 1].id);
  if (!grouper.changes().empty() ||
      (newest_lasting && TouchesUpTo(events, first_allocation, *newest_lasting)))
    return absl::OkStatus();

  Original& original = original_.emplace(Original{.step = before.step, .gpus = GpusOf(after)});
  original.effect.set_steps(1);
  original.effect.set_allocations_per_step(allocations);
  original.effect.set_lasting(*lasting + grouper.unlisted());
  for (int position = 0; position < events.kinds_size(); ++position) {
    if (!AllocationTracker::IsLogged(events.kinds(position)))
      original.unlogged_events.push_back(position);
  }
  return absl::OkStatus();
}

v1::Batch RepeatDetector::Expand(size_t first, const v1::Timing& timing) const {
  v1::Batch batch;
  *batch.mutable_events() = pattern_->Expand(first, timing);
  return batch;
}

std::string RepeatDetector::Save() {
  Flush().IgnoreError();  // The tracker has then marked the step as incomplete.
  skipped_in_a_row_ = 0;
  return pattern_ ? pattern_->bytes() : "";
}

JournalUpdate RepeatDetector::JournalUpdateFor(const v1::Batch& applied) {
  if (skipped_last_batch_ && original_) {
    JournalEntry entry{{}, original_->effect};
    entry.skipped.set_steps(++skipped_in_a_row_);
    entry.batch.set_sequence(applied.sequence());
    *entry.batch.mutable_readings() = tracker_.open_chunk().readings;
    return {JournalUpdate::Kind::kReplace, std::move(entry)};
  }
  // A step with a new pattern is never skipped, so the entry that has the pattern is not replaced.
  JournalUpdate update{held_ ? JournalUpdate::Kind::kProvisional : JournalUpdate::Kind::kAppend};
  if (std::exchange(journal_lacks_pattern_, false))
    update.entry.emplace(JournalEntry{applied})
        .batch.mutable_repetition()
        ->set_pattern(pattern_->bytes());
  if (!held_) skipped_in_a_row_ = 0;
  return update;
}

absl::Status RepeatDetector::Restore(const std::string& pattern,
                                     std::span<const JournalEntry> journal, ChunkSink chunk_sink) {
  ConnectionContext connection;
  connection.pattern_ = pattern_ = tables_.SharePattern(pattern).value_or(nullptr);
  for (const JournalEntry& entry : journal) {
    RANKMEM_RETURN_IF_ERROR(Apply(entry.batch, connection, chunk_sink,
                                  [](const RepeatedStep&) { return absl::OkStatus(); }));
    if (entry.skipped.steps() > 0) tracker_.Skip(entry.skipped);
    original_.reset();  // Retention may have deleted its detail by now.
  }
  journal_lacks_pattern_ = false;
  return absl::OkStatus();
}

}  // namespace rankmem
