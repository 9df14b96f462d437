#include "aggregator/analysis/failures.h"

#include <algorithm>
#include <optional>
#include <span>
#include <utility>

#include "proto/wire/batch.h"

namespace rankmem {
namespace {

constexpr size_t kMaxReadingBytes = 1024;

bool IsGpuNumber(uint32_t device) { return device != kCpu && device <= kLastDevice; }

// The end of an imported file is made the end of a step, whatever the program did next.
bool HasReallyFinished(const v1::Step& step) { return step.finished() && !step.has_provenance(); }

// An error's handler may allocate too, as when it saves a checkpoint. So it takes an allocation of
// the training itself, or one by the very call that failed, as when cuDNN tries its next plan.
bool TrainsOnAfter(const Failure& failure, const Chunk& chunk, const SiteTraitsTable& traits,
                   Device device) {
  const size_t first = std::min(failure.events_before, chunk.events.size());
  return std::ranges::any_of(std::span(chunk.events).subspan(first), [&](const Event& event) {
    if (event.kind != v1::EVENT_KIND_ALLOCATE) return false;
    const Allocation& allocation = chunk.allocations[event.subject];
    return allocation.device == device && allocation.site != 0 &&
           (allocation.site == failure.site || traits[allocation.site].in_training());
  });
}

}  // namespace

absl::Status NoteFailureDetail(const v1::Batch& batch, Chunk& open) {
  if (std::cmp_greater(batch.layout().segments_size(), wire::kMaxLayoutSegments) ||
      std::cmp_greater(batch.layout().addresses_size(), wire::kMaxLayoutAddresses) ||
      (batch.has_layout() && !IsGpuNumber(batch.layout().device())) ||
      (batch.has_failure() && !IsGpuNumber(batch.failure().device())) ||
      batch.failure().ByteSizeLong() > kMaxReadingBytes) {
    return absl::InvalidArgumentError(
        "the allocator's layout or the measurements at a failure are too large, or name no GPU");
  }
  if (const auto facts = open.devices.find(batch.failure().device());
      batch.has_failure() && facts != open.devices.end()) {
    if (std::optional<Failure>& failure = facts->second.failure)
      failure->reading = batch.failure().reading();
  }
  if (batch.has_layout()) {
    TimedLayout& kept = open.layouts[batch.layout().device()];
    // The layout at a failure tells more than one at a later retry.
    if (kept.layout.reason() != v1::LAYOUT_REASON_FAILURE ||
        batch.layout().reason() == v1::LAYOUT_REASON_FAILURE) {
      kept = {open.events.size(), batch.layout()};
    }
  }
  return absl::OkStatus();
}

void DescribeFailure(const Chunk& chunk, const SiteTraitsTable& traits, Device device,
                     uint64_t live_bytes, v1::Step& step) {
  if (const auto timed = chunk.layouts.find(device); timed != chunk.layouts.end())
    step.set_layout_reason(timed->second.layout.reason());
  const auto facts = chunk.devices.find(device);
  if (facts == chunk.devices.end()) return;
  const std::optional<Failure>& latest = facts->second.failure;
  if (!latest) return;

  const Failure& failure = *latest;
  const Location location = Locate(traits.sites(), failure.site);
  v1::FailedAllocation& message = *step.mutable_failed_allocation();
  message.set_bytes(failure.bytes);
  message.set_live_bytes(live_bytes);
  message.set_module(std::string(location.module));
  message.set_file(std::string(location.frame.file));
  message.set_line(location.frame.line);
  message.set_step(chunk.step);
  message.set_device(step.device());
  if (failure.reserved_bytes) message.set_reserved_bytes(*failure.reserved_bytes);
  if (failure.device_free_bytes) message.set_device_free_bytes(*failure.device_free_bytes);
  if (failure.reading) *message.mutable_reading() = *failure.reading;
  if (HasReallyFinished(step) || TrainsOnAfter(failure, chunk, traits, device))
    message.set_recovered(true);
}

void CarryFailure(const v1::Step& before, v1::Step& step) {
  if (step.has_failed_allocation()) return;
  if (before.layout_reason() == v1::LAYOUT_REASON_FAILURE ||
      (before.has_layout_reason() && !step.has_layout_reason())) {
    step.set_layout_reason(before.layout_reason());
  }
  if (!before.has_failed_allocation()) return;
  *step.mutable_failed_allocation() = before.failed_allocation();
  const v1::PhaseBytes& phases = step.phase_peaks();
  if (HasReallyFinished(step) || phases.backward() > 0 || phases.optimizer() > 0)
    step.mutable_failed_allocation()->set_recovered(true);
}

}  // namespace rankmem
