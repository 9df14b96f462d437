#include "aggregator/analysis/summarize.h"

#include <algorithm>
#include <array>
#include <span>

#include "aggregator/analysis/failures.h"
#include "aggregator/analysis/phases.h"
#include "aggregator/analysis/usage.h"
#include "aggregator/model/activities.h"
#include "aggregator/model/parts.h"

namespace rankmem {
namespace {

struct Level {
  uint64_t bytes = 0;
  uint64_t peak_bytes = 0;
  size_t events_to_peak = 0;
  std::array<uint64_t, kPhaseCount> phase_peaks{};
  ActivityPeaks::ByActivity activity_peaks{};
  uint64_t allocations = 0;
  uint64_t bytes_at_failure = 0;
  bool exact = true;
};

Level FollowLevel(const Chunk& chunk, std::span<const SiteTraits> traits, Device device,
                  const DeviceFacts& facts) {
  uint64_t bytes = 0;
  for (const Allocation& allocation : std::span(chunk.allocations).first(chunk.carried))
    bytes += allocation.device == device ? allocation.bytes : 0;
  Level level{.peak_bytes = bytes, .bytes_at_failure = bytes};
  const size_t events_to_failure = facts.failure ? facts.failure->events_before : 0;
  const std::span allocations(chunk.allocations);
  PhaseFollower phases;
  ActivityPeaks activities(chunk.step);
  size_t events = 0;
  for (const Event& event : chunk.events) {
    ++events;
    if (!event.adds() && !event.frees()) continue;
    const Allocation& allocation = allocations[event.subject];
    if (allocation.device != device) continue;
    bytes += event.adds() ? allocation.bytes : -allocation.bytes;
    if (events <= events_to_failure) level.bytes_at_failure = bytes;
    if (event.frees()) continue;

    const SiteTraits& site = traits[allocation.site];
    uint64_t& phase_peak = level.phase_peaks[phases.Next(allocation, site)];
    phase_peak = std::max(phase_peak, bytes);
    activities.Add(allocation, site, event.thread, {bytes, events});
    level.allocations += event.kind == v1::EVENT_KIND_ALLOCATE ? 1 : 0;
    if (site.allocator_total) level.exact = false;
    if (bytes > level.peak_bytes) {
      level.peak_bytes = bytes;
      level.events_to_peak = events;
    }
  }
  level.bytes = bytes;
  level.activity_peaks = std::move(activities).Finish();
  return level;
}

v1::PhaseBytes ToProto(const std::array<uint64_t, kPhaseCount>& peaks) {
  v1::PhaseBytes message;
  message.set_data_loading(peaks[kDataLoading]);
  message.set_forward(peaks[kForward]);
  message.set_backward(peaks[kBackward]);
  message.set_optimizer(peaks[kOptimizer]);
  message.set_other(peaks[kOther]);
  return message;
}

v1::ActivityBytes SizesOf(const ActivityPeaks::ByActivity& peaks) {
  const auto& [setup, training, generation, evaluation, saving] = peaks;
  v1::ActivityBytes message;
  message.set_setup(setup.bytes);
  message.set_training(training.bytes);
  message.set_generation(generation.bytes);
  message.set_evaluation(evaluation.bytes);
  message.set_saving(saving.bytes);
  return message;
}

void DescribeEnd(const Chunk& chunk, Device device, v1::Step& step) {
  Breakdown at_end;
  uint64_t allocations = 0;
  uint64_t collected_bytes = 0;
  for (uint32_t index = 0; index < chunk.allocations.size(); ++index) {
    const Allocation& a = chunk.allocations[index];
    if (a.device != device) continue;
    if (a.collected && index < chunk.carried) collected_bytes += a.bytes;
    if (a.freed) continue;
    at_end[a.category] += a.bytes;
    allocations += a.count();
  }
  *step.mutable_at_end() = at_end.ToProto();
  step.set_end_allocations(allocations);
  step.set_collected_bytes(collected_bytes);
}

void SummarizeDevice(const Chunk& chunk, const SiteTraitsTable& traits, Device device,
                     int64_t clock_offset_ns, DeviceSummary& summary) {
  const auto found = chunk.devices.find(device);
  const DeviceFacts facts = found == chunk.devices.end() ? DeviceFacts{} : found->second;
  const Level level = FollowLevel(chunk, traits.view(), device, facts);
  summary.events_to_peak = level.events_to_peak;
  summary.parts = PartsAfter(chunk, level.events_to_peak, device);
  const int64_t peak_ns =
      level.events_to_peak == 0 ? chunk.start_ns : chunk.events[level.events_to_peak - 1].time_ns;

  v1::Step& step = summary.step;
  step.set_step(chunk.step);
  step.set_device(DeviceName(device));
  step.set_peak_bytes(level.peak_bytes);
  step.set_end_bytes(level.bytes);
  *step.mutable_at_peak() = BreakdownOf(summary.parts).ToProto();
  DescribeEnd(chunk, device, step);
  AddUsage(chunk, device, step);
  *step.mutable_phase_peaks() = ToProto(level.phase_peaks);
  *step.mutable_activity_peaks() = SizesOf(level.activity_peaks);
  step.set_complete(chunk.complete && level.exact);
  step.set_finished(chunk.ends_step);
  step.set_traced(chunk.traced);
  step.set_start_time_ns(chunk.start_ns + clock_offset_ns);
  step.set_end_time_ns(chunk.end_ns + clock_offset_ns);
  step.set_peak_time_ns(peak_ns + clock_offset_ns);
  step.set_allocations(level.allocations);
  if (facts.reserved_bytes) step.set_reserved_bytes(facts.peak_reserved_bytes);
  if (facts.allocated_bytes) step.set_allocated_bytes(*facts.allocated_bytes);
  DescribeFailure(chunk, traits, device, level.bytes_at_failure, step);
}

void ExtendDevice(DeviceSummary& summary, const DeviceSummary& next) {
  const v1::Step before = std::exchange(summary.step, next.step);
  v1::Step& step = summary.step;
  CarryFailure(before, step);
  if (before.peak_bytes() >= step.peak_bytes()) {
    step.set_peak_bytes(before.peak_bytes());
    step.set_peak_time_ns(before.peak_time_ns());
    *step.mutable_at_peak() = before.at_peak();
  } else {
    summary.parts = next.parts;
  }
  const v1::PhaseBytes& a = before.phase_peaks();
  const v1::PhaseBytes& b = next.step.phase_peaks();
  *step.mutable_phase_peaks() =
      ToProto({std::max(a.data_loading(), b.data_loading()), std::max(a.forward(), b.forward()),
               std::max(a.backward(), b.backward()), std::max(a.optimizer(), b.optimizer()),
               std::max(a.other(), b.other())});
  KeepHighest(before.activity_peaks(), *step.mutable_activity_peaks());
  step.set_start_time_ns(before.start_time_ns());
  step.set_complete(before.complete() && step.complete());
  step.set_traced(before.traced() || step.traced());
  step.set_allocations(before.allocations() + step.allocations());
  step.set_collected_bytes(before.collected_bytes() + step.collected_bytes());
  if (before.reserved_bytes() > step.reserved_bytes())
    step.set_reserved_bytes(before.reserved_bytes());
}

}  // namespace

StepSummary Summarize(const Chunk& chunk, const SiteTraitsTable& traits, const v1::Step& identity,
                      int64_t clock_offset_ns) {
  std::array<bool, kLastDevice + 1> used{};
  used[kCpu] = true;
  for (const Allocation& allocation : chunk.allocations) used[allocation.device] = true;
  for (const auto& [device, facts] : chunk.devices) used[device] = true;
  for (const v1::GpuReading& gpu : chunk.readings.gpus()) used[gpu.index() + 1] = true;

  StepSummary summary;
  for (size_t device = 0; device < used.size(); ++device) {
    if (!used[device]) continue;
    summary[device].step = identity;
    SummarizeDevice(chunk, traits, device, clock_offset_ns, summary[device]);
  }
  return summary;
}

Moment FindActivityPeak(const Chunk& chunk, const SiteTraitsTable& traits, Device device,
                        Activity activity) {
  return FollowLevel(chunk, traits.view(), device, {})
      .activity_peaks[static_cast<size_t>(activity)];
}

void Extend(StepSummary& step, const StepSummary& next) {
  const v1::Step& next_cpu = next.at(kCpu).step;
  for (const auto& [device, summary] : next) {
    if (const auto [known, is_new] = step.try_emplace(device, summary); !is_new) {
      ExtendDevice(known->second, summary);
    }
  }
  // A device that only some of the chunks used must still get the end and the completeness of the
  // whole step.
  const bool complete = step.at(kCpu).step.complete();
  for (auto& [device, summary] : step) {
    summary.step.set_finished(next_cpu.finished());
    summary.step.set_end_time_ns(next_cpu.end_time_ns());
    if (!complete) summary.step.set_complete(false);
  }
}

}  // namespace rankmem
