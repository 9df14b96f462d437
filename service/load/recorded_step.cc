#include "service/load/recorded_step.h"

#include <algorithm>
#include <utility>

namespace rankmem::load {
namespace {

// Times in a damaged recording are kept from running backwards, and sums of them from overflowing.
int64_t NotBefore(int64_t time_ns, int64_t earlier_ns) {
  constexpr int64_t kDayNs = 86'400'000'000'000;
  return std::clamp(time_ns, earlier_ns, earlier_ns + kDayNs);
}

void BeginAtResync(const v1::Checkpoint& resync, std::vector<RecordedStep>& steps) {
  steps.push_back({.resync = resync,
                   .number = resync.step(),
                   .first_allocation = resync.next_allocation(),
                   .next_allocation = resync.next_allocation(),
                   .start_ns = steps.empty()
                                   ? std::clamp<int64_t>(resync.time_ns(), 0, INT64_MAX / 2)
                                   : NotBefore(resync.time_ns(), steps.back().end_ns())});
}

RecordedStep& UnfinishedStep(std::vector<RecordedStep>& steps) {
  if (const RecordedStep& last = steps.back(); last.finished()) {
    steps.push_back({.number = last.number + 1,
                     .first_allocation = last.next_allocation,
                     .next_allocation = last.next_allocation,
                     .start_ns = last.end_ns()});
  }
  return steps.back();
}

void AddDefinitions(const v1::Batch& batch, RecordedStep& step) {
  Definitions& added = step.definitions.emplace_back();
  added.event = static_cast<int>(step.events.size());
  *added.batch.mutable_texts() = batch.texts();
  *added.batch.mutable_sites() = batch.sites();
  if (batch.has_placement()) *added.batch.mutable_placement() = batch.placement();
  added.bytes = added.batch.ByteSizeLong();
}

void AddBatch(const v1::Batch& batch, std::vector<RecordedStep>& steps) {
  if (!batch.texts().empty() || !batch.sites().parents().empty() || batch.has_placement())
    AddDefinitions(batch, UnfinishedStep(steps));
  for (wire::EventReader reader(batch.events(), steps.back().next_allocation); !reader.done();) {
    RecordedStep& step = UnfinishedStep(steps);
    wire::Event event = reader.Next();
    event.time_ns = NotBefore(event.time_ns, step.end_ns());
    if (wire::kLayouts[event.kind].new_allocation) ++step.next_allocation;
    step.events.push_back(event);
  }
  if (batch.has_readings() && (batch.has_events() || !steps.back().finished()))
    steps.back().readings = batch.readings();
}

}  // namespace

std::vector<RecordedStep> SplitIntoSteps(std::span<const v1::Batch> batches) {
  std::vector<RecordedStep> steps;
  std::optional<uint64_t> readable;  // the number that a batch without a resync must have
  uint64_t lost_events = 0;
  for (const v1::Batch& batch : batches) {
    if (batch.has_checkpoint()) {
      v1::Checkpoint resync = batch.checkpoint();
      resync.set_lost_events(resync.lost_events() + std::exchange(lost_events, 0));
      BeginAtResync(resync, steps);
    } else if (batch.sequence() != readable) {
      lost_events += batch.events().kinds_size();
      continue;
    }
    readable = batch.sequence() + 1;
    AddBatch(batch, steps);
  }
  return steps;
}

}  // namespace rankmem::load
