#include "aggregator/analysis/allocation_tracker.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/analysis/failures.h"
#include "aggregator/model/status_macros.h"

namespace rankmem {
namespace {

// This limit keeps differences of times from overflowing, and lets the history store step numbers
// as signed integers.
constexpr int64_t kMaxNumber = INT64_MAX / 2;

[[gnu::cold]] absl::Status Malformed(v1::EventKind kind, std::string_view problem) {
  return absl::InvalidArgumentError(
      fmt::format("an event of the kind {} {}", v1::EventKind_Name(kind), problem));
}

absl::Status CheckReadings(const v1::Readings& readings) {
  constexpr size_t kMaxBytes = 16'384;
  const auto is_sound = [](const v1::GpuReading& gpu) { return gpu.index() < kUnknownDevice - 1; };
  if (readings.ByteSizeLong() <= kMaxBytes && std::ranges::all_of(readings.gpus(), is_sound))
    return absl::OkStatus();
  return absl::InvalidArgumentError(
      "the rank's measurements of host and GPU memory are too large, or name an unknown GPU");
}

}  // namespace

absl::Status AllocationTracker::Apply(const v1::Batch& batch, Sink sink) {
  RANKMEM_RETURN_IF_ERROR(wire::CheckColumns(batch));
  if (batch.has_checkpoint()) RANKMEM_RETURN_IF_ERROR(Resync(batch.checkpoint(), sink));
  counts_.lost_events += batch.lost_events();
  if (!in_sync()) {
    counts_.lost_events += batch.events().kinds_size();
    return absl::OkStatus();
  }
  RANKMEM_RETURN_IF_ERROR(sites_.Define(batch));
  if (batch.has_readings()) {
    RANKMEM_RETURN_IF_ERROR(CheckReadings(batch.readings()));
    open_.readings = batch.readings();
  }
  if (!std::ranges::all_of(batch.shapes().sites(), [&](uint32_t s) { return sites_.IsDefined(s); }))
    return absl::InvalidArgumentError("a shape refers to a site that is not defined");
  shapes_ = &batch.shapes();
  const absl::Status status = Apply(batch.events(), sink);
  if (status.ok()) NoteShapes();
  shapes_ = nullptr;
  RANKMEM_RETURN_IF_ERROR(status);
  if (batch.has_census()) RANKMEM_RETURN_IF_ERROR(NoteCensus(batch.census()));
  if (batch.has_layout() || batch.has_failure())
    RANKMEM_RETURN_IF_ERROR(NoteFailureDetail(batch, open_));
  if (!batch.events().kinds().empty()) {
    at_step_start_ = wire::EndsStep(batch.events());
    if (at_step_start_) Shrink();
  }
  if (batch.lost_events() > 0) open_.complete = at_step_start_ = false;
  return absl::OkStatus();
}

void AllocationTracker::NoteMissingBatches() {
  if (in_sync()) sync_ = SyncState::kOutOfSync;
  open_.complete = at_step_start_ = false;
}

void AllocationTracker::Skip(const store::v1::SkippedSteps& skipped) {
  const uint64_t allocations = skipped.steps() * skipped.allocations_per_step();
  const size_t replaced =
      carried_allocations_ - std::min<size_t>(skipped.lasting(), carried_allocations_);
  // The analyzer that wrote a journal may have left single what this one has put in groups.
  const auto is_newer_than_all_members = [&](const Allocation& allocation) {
    return allocation.id > grouper_.newest_member().value_or(UINT64_MAX);
  };
  if (grouper_.has_groups() &&
      std::cmp_greater(replaced,
                       std::ranges::count_if(open_.allocations, is_newer_than_all_members))) {
    open_ = CopyWithoutGroups();
    grouper_ = {};
  }
  for (Allocation& allocation : std::span(open_.allocations).last(replaced))
    allocation.id += allocations;
  next_allocation_ += allocations;
  open_.step += skipped.steps();
  open_.start_ns = open_.end_ns = skipped.end_ns();
  at_step_start_ = true;  // A restored state does not say this.
}

void AllocationTracker::Shrink() {
  if (open_.allocations.size() < open_.allocations.capacity() / 2)
    open_.allocations.shrink_to_fit();
  open_.events.shrink_to_fit();
}

bool AllocationTracker::IsLogged(int kind) {
  constexpr std::array kUnlogged = {v1::EVENT_KIND_RESTORE,       v1::EVENT_KIND_END_STEP,
                                    v1::EVENT_KIND_SWITCH_THREAD, v1::EVENT_KIND_RESERVED,
                                    v1::EVENT_KIND_ALLOCATED,     v1::EVENT_KIND_UNMATCHED_FREE,
                                    v1::EVENT_KIND_CATEGORY,      v1::EVENT_KIND_DEVICE_FREE};
  return std::ranges::count(kUnlogged, kind) == 0;
}

Chunk AllocationTracker::CopyOpenChunk() const {
  Chunk chunk = open_;
  grouper_.Complete(chunk);
  return chunk;
}

Chunk AllocationTracker::CopyWithoutGroups() const {
  Chunk chunk = CopyOpenChunk();
  Ungroup(chunk, grouper_.members());
  return chunk;
}

void AllocationTracker::Restore(TrackerState state) {
  sync_ = state.sync;
  open_ = std::move(state.open);
  grouper_ = {};
  carried_allocations_ = open_.carried;
  next_allocation_ = state.next_allocation;
  thread_ = state.thread;
  sites_.Reset(std::move(state.definitions));
}

absl::Status AllocationTracker::Resync(const v1::Checkpoint& resync, Sink sink) {
  if (resync.time_ns() < 0 || resync.time_ns() > kMaxNumber || resync.step() > kMaxNumber ||
      resync.next_allocation() > kMaxNumber || resync.step() < open_.step) {
    return absl::InvalidArgumentError(
        "a resync goes back to an earlier step, or has a number that is out of range");
  }
  // Events are also missing if the stream begins in the middle of the job, though nobody has
  // counted them.
  const bool joining = !has_open_chunk() && resync.next_allocation() > 0 && !resync.beginning();
  const bool gap = resync.lost_events() > 0 || joining || sync_ == SyncState::kOutOfSync;
  if (has_open_chunk()) {
    open_.complete &= !gap;
    RANKMEM_RETURN_IF_ERROR(Close(/*ends_step=*/resync.step() > open_.step, sink));
  }
  counts_.lost_events += resync.lost_events();
  open_ = {};
  grouper_ = {};
  carried_allocations_ = 0;
  open_.step = resync.step();
  open_.start_ns = open_.end_ns = resync.time_ns();
  open_.complete = !gap;
  next_allocation_ = resync.next_allocation();
  sites_.Reset({});
  sync_ = SyncState::kInSync;
  at_step_start_ = false;
  return absl::OkStatus();
}

absl::Status AllocationTracker::Apply(const v1::EventColumns& events, Sink sink) {
  // A rank sends one at most. All of a batch is stored at once, while other ranks wait.
  if (std::ranges::count(events.kinds(), v1::EVENT_KIND_END_STEP) > kMaxStepsInABatch) {
    return absl::InvalidArgumentError(
        fmt::format("a batch exceeds the limit of {} steps", kMaxStepsInABatch));
  }
  if (open_.events.empty() && !events.kinds().empty()) {
    open_.allocations.reserve(expected_allocations_);
    open_.events.reserve(expected_events_);
  }
  // Where the kind is a constant, the compiler leaves out all that is for the other kinds.
  for (wire::EventReader reader(events, next_allocation_); !reader.done();) {
    const v1::EventKind kind = reader.next_kind();
    if (kind == v1::EVENT_KIND_ALLOCATE) {
      RANKMEM_RETURN_IF_ERROR(Apply(reader.Next(v1::EVENT_KIND_ALLOCATE), sink));
    } else if (kind == v1::EVENT_KIND_FREE) {
      RANKMEM_RETURN_IF_ERROR(Apply(reader.Next(v1::EVENT_KIND_FREE), sink));
    } else if (kind == v1::EVENT_KIND_FREE_IN_CALL) {
      RANKMEM_RETURN_IF_ERROR(Apply(reader.Next(v1::EVENT_KIND_FREE_IN_CALL), sink));
    } else {
      RANKMEM_RETURN_IF_ERROR(Apply(reader.Next(), sink));
    }
  }
  return absl::OkStatus();
}

absl::Status AllocationTracker::Apply(const wire::Event& event, Sink sink) {
  if (!sites_.IsDefined(event.site))
    return Malformed(event.kind, "refers to a site that is not defined");
  const SiteId site = sites_[event.site];
  if (event.device > kLastDevice) return Malformed(event.kind, "is on an unknown device");
  if (event.time_ns > kMaxNumber) return Malformed(event.kind, "has a time that is out of range");
  const auto device = static_cast<Device>(event.device);
  open_.end_ns = std::max(open_.end_ns, event.time_ns);

  switch (event.kind) {
    case v1::EVENT_KIND_ALLOCATE:
    case v1::EVENT_KIND_ADOPT:
    case v1::EVENT_KIND_RESTORE:
      RANKMEM_RETURN_IF_ERROR(Add(event, site));
      break;
    case v1::EVENT_KIND_END_STEP:
      return Close(/*ends_step=*/true, sink);
    case v1::EVENT_KIND_SWITCH_THREAD:
      thread_ = static_cast<uint16_t>(event.value);
      break;
    case v1::EVENT_KIND_BEGIN_OPERATOR:
      open_.traced = true;
      [[fallthrough]];
    case v1::EVENT_KIND_END_OPERATOR:
    case v1::EVENT_KIND_EXTEND_GRAPH:
      Log(event.kind, site);
      break;
    case v1::EVENT_KIND_FAIL:
    case v1::EVENT_KIND_DEVICE_FREE:
    case v1::EVENT_KIND_RESERVED:
    case v1::EVENT_KIND_ALLOCATED:
      NoteDeviceFact(event, site, open_.devices[device]);
      break;
    case v1::EVENT_KIND_UNMATCHED_FREE:
      ++counts_.unmatched_frees;
      break;
    default:
      RANKMEM_RETURN_IF_ERROR(ApplyToLiveAllocation(event, site));
  }
  return open_.events.size() < kMaxChunkEvents ? absl::OkStatus()
                                               : Close(/*ends_step=*/false, sink);
}

void AllocationTracker::NoteDeviceFact(wire::Event event, SiteId site, DeviceFacts& facts) {
  if (event.kind == v1::EVENT_KIND_FAIL) {
    facts.failure = {event.bytes, site, open_.events.size(), facts.reserved_bytes};
    open_.layouts.erase(event.device);
    Log(event.kind, site);
  } else if (event.kind == v1::EVENT_KIND_RESERVED) {
    facts.reserved_bytes = event.bytes;
    facts.peak_reserved_bytes = std::max(facts.peak_reserved_bytes, event.bytes);
  } else if (event.kind == v1::EVENT_KIND_ALLOCATED) {
    facts.allocated_bytes = event.bytes;
  } else if (facts.failure) {
    facts.failure->device_free_bytes = event.bytes;
  }
}

absl::Status AllocationTracker::Add(const wire::Event& event, SiteId site) {
  std::vector<Allocation>& allocations = open_.allocations;
  if (event.bytes > kMaxAllocationBytes)
    return Malformed(event.kind, "exceeds the limit of 4 TiB for one allocation");
  if (carried_allocations_ >= kMaxLiveAllocations) {
    return Malformed(event.kind,
                     fmt::format("exceeds the limit of {} live allocations", kMaxLiveAllocations));
  }
  if (event.kind == v1::EVENT_KIND_RESTORE) {
    // The roles in a resync repeat what was known before, so they are not events of the step.
    std::erase_if(open_.events, [](const Event& e) { return e.kind == v1::EVENT_KIND_ROLE; });
    const bool in_order =
        !grouper_.has_groups() && (allocations.empty() || allocations.back().id < event.allocation);
    if (!open_.events.empty() || !in_order || event.allocation >= next_allocation_) {
      return Malformed(event.kind, "is out of order");
    }
    ++open_.carried;
    ++carried_allocations_;
  } else {
    ++next_allocation_;
    Log(event.kind, allocations.size());
  }
  // This and Log fill the new entry in place, because copying a temporary takes much longer.
  Allocation& allocation = allocations.emplace_back();
  allocation.id = event.allocation;
  allocation.bytes = event.bytes;
  allocation.site = site;
  allocation.device = static_cast<Device>(event.device);
  return absl::OkStatus();
}

absl::Status AllocationTracker::ApplyToLiveAllocation(const wire::Event& event, SiteId site) {
  const uint32_t index = FindSubject(event.allocation);
  Allocation* allocation = index == kNoSubject ? nullptr : &AllocationOf(index);
  if (!allocation || allocation->freed)
    return Malformed(event.kind, "refers to an allocation that is not live");
  if (event.kind == v1::EVENT_KIND_ROLE) {
    if (event.value > v1::Role_MAX) return Malformed(event.kind, "states an unknown role");
    allocation->role = static_cast<v1::Role>(event.value);
    allocation->tensor = site;
    Log(event.kind, index);
  } else if (event.kind == v1::EVENT_KIND_CATEGORY) {
    if (event.value >= kCategories.size())
      return Malformed(event.kind, "states an unknown category");
    allocation->given = kCategories[event.value];
  } else if (event.kind == v1::EVENT_KIND_READ || event.kind == v1::EVENT_KIND_WRITE) {
    Log(event.kind, index);
  } else {
    allocation->freed = true;
    allocation->freed_in_call = event.kind == v1::EVENT_KIND_FREE_IN_CALL;
    allocation->collected = event.kind == v1::EVENT_KIND_FREE_BY_COLLECTOR;
    Log(v1::EVENT_KIND_FREE, index);
  }
  return absl::OkStatus();
}

void AllocationTracker::Log(v1::EventKind kind, uint32_t subject) {
  Event& event = open_.events.emplace_back();
  event.time_ns = open_.end_ns;
  event.subject = subject;
  event.thread = thread_;
  event.kind = static_cast<uint8_t>(kind);
}

void AllocationTracker::NoteShapes() {
  for (int row = 0; shapes_ && row < shapes_->sites_size(); ++row) {
    const uint32_t subject = FindSubject(shapes_->allocations(row));
    if (subject != kNoSubject) AllocationOf(subject).shape = sites_[shapes_->sites(row)];
  }
}

absl::Status AllocationTracker::NoteCensus(v1::Census census) {
  for (v1::Holder& holder : *census.mutable_holders()) {
    for (uint32_t& site : *holder.mutable_sites()) {
      if (!sites_.IsDefined(site) || holder.sites_size() != holder.sizes_size())
        return absl::InvalidArgumentError("a census has a site without a definition or a size");
      site = sites_[site];
    }
  }
  if (census.ByteSizeLong() <= kMaxCensusBytes && open_.censuses.size() < kMaxCensusesInAChunk)
    open_.censuses.push_back(std::move(census));
  return absl::OkStatus();
}

absl::Status AllocationTracker::Close(bool ends_step, Sink sink) {
  NoteShapes();
  if (ends_step) shapes_ = nullptr;
  open_.ends_step = ends_step;
  grouper_.Complete(open_);
  RANKMEM_RETURN_IF_ERROR(sink(open_));

  expected_allocations_ = open_.allocations.size() + open_.allocations.size() / 8;
  expected_events_ = open_.events.size() + open_.events.size() / 8;
  const auto is_freed = [](const Allocation& allocation) { return allocation.freed; };
  const size_t old =
      open_.carried -
      std::ranges::count_if(std::span(open_.allocations).first(open_.carried), is_freed);
  std::erase_if(open_.allocations, is_freed);
  open_.events.clear();
  open_.layouts.clear();
  open_.censuses.clear();
  grouper_.BeginChunk(open_, old);
  open_.carried = open_.allocations.size();
  carried_allocations_ = open_.carried + grouper_.unlisted();
  for (auto& [device, facts] : open_.devices) {
    facts = {facts.reserved_bytes, facts.reserved_bytes.value_or(0), std::nullopt, std::nullopt};
  }
  open_.step += ends_step ? 1 : 0;
  open_.start_ns = open_.end_ns;
  open_.ends_step = open_.traced = false;
  open_.complete = true;
  return absl::OkStatus();
}

uint32_t AllocationTracker::FindSubject(uint64_t id) {
  // The ids allocated in this chunk are consecutive, and those carried into it are sorted.
  const uint64_t age = next_allocation_ - id;
  const size_t count = open_.allocations.size();
  if (id < next_allocation_ && age <= count - open_.carried) return count - age;
  return FindCarriedSubject(id);
}

uint32_t AllocationTracker::FindCarriedSubject(uint64_t id) {
  const std::span carried = std::span(open_.allocations).first(open_.carried);
  // This binary search has no branch that depends on the ids, which could not be predicted.
  size_t index = 0;
  for (size_t count = carried.size(); count > 1; count -= count / 2)
    index += carried[index + count / 2].id <= id ? count / 2 : 0;
  if (index < carried.size() && carried[index].id == id && !carried[index].is_group()) return index;
  return grouper_.TakeOut(id, open_).value_or(kNoSubject);
}

}  // namespace rankmem
