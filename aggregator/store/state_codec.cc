#include "aggregator/store/state_codec.h"

#include <algorithm>

#include "aggregator/store/codec.h"
#include "rankmem/store/v1/store.pb.h"

namespace rankmem::store {
namespace {

Category CategoryAt(uint32_t position) {
  return position < kCategories.size() ? kCategories[position] : Category::kUnknown;
}

v1::DeviceState Encode(const DeviceFacts& facts) {
  v1::DeviceState row;
  if (facts.reserved_bytes) row.set_reserved_bytes(*facts.reserved_bytes);
  if (facts.allocated_bytes) row.set_allocated_bytes(*facts.allocated_bytes);
  row.set_peak_reserved_bytes(facts.peak_reserved_bytes);
  if (!facts.failure) return row;
  const Failure& failure = *facts.failure;
  row.set_failed_bytes(failure.bytes);
  row.set_failed_site(failure.site);
  row.set_events_before_failure(failure.events_before);
  if (failure.reserved_bytes) row.set_reserved_bytes_at_failure(*failure.reserved_bytes);
  if (failure.device_free_bytes) row.set_device_free_bytes_at_failure(*failure.device_free_bytes);
  return row;
}

DeviceFacts Decode(const v1::DeviceState& row) {
  DeviceFacts facts;
  if (row.has_reserved_bytes()) facts.reserved_bytes = row.reserved_bytes();
  if (row.has_allocated_bytes()) facts.allocated_bytes = row.allocated_bytes();
  facts.peak_reserved_bytes = row.peak_reserved_bytes();
  if (!row.has_failed_bytes()) return facts;
  Failure failure{row.failed_bytes(), row.failed_site(), row.events_before_failure()};
  if (row.has_reserved_bytes_at_failure()) failure.reserved_bytes = row.reserved_bytes_at_failure();
  if (row.has_device_free_bytes_at_failure())
    failure.device_free_bytes = row.device_free_bytes_at_failure();
  facts.failure = failure;
  return facts;
}

void EncodeOpenSegment(const Segment& segment, v1::StreamState& message) {
  message.set_segment(EncodeSegment(segment));
  message.set_step(segment.step);
  message.set_complete(segment.complete);
  message.set_traced(segment.traced);
  *message.mutable_readings() = segment.readings;
  for (const Allocation& allocation : segment.allocations) {
    v1::AllocationState& row = *message.add_allocations();
    row.set_id(allocation.id);
    row.set_role(allocation.role);
    if (allocation.given) row.set_given(static_cast<uint32_t>(*allocation.given));
    row.set_proven(static_cast<uint32_t>(allocation.proven));
    row.set_from_gradient(allocation.from_gradient);
    row.set_freed_in_call(allocation.freed_in_call);
  }
  for (const auto& [device, facts] : segment.devices) {
    (*message.mutable_devices())[device] = Encode(facts);
  }
}

std::optional<Segment> DecodeOpenSegment(const v1::StreamState& message, SiteId site_count) {
  absl::StatusOr<Segment> segment = DecodeSegment(message.segment(), site_count);
  if (!segment.ok() || std::ssize(segment->allocations) != message.allocations_size())
    return std::nullopt;
  segment->step = message.step();
  segment->complete = message.complete();
  segment->traced = message.traced();
  segment->readings = message.readings();
  for (int index = 0; index < message.allocations_size(); ++index) {
    const v1::AllocationState& row = message.allocations(index);
    Allocation& allocation = segment->allocations[index];
    allocation.id = row.id();
    allocation.role = row.role();
    if (row.has_given()) allocation.given = CategoryAt(row.given());
    allocation.proven = CategoryAt(row.proven());
    allocation.from_gradient = row.from_gradient();
    allocation.freed_in_call = row.freed_in_call();
  }
  for (const auto& [device, row] : message.devices()) {
    if (row.failed_site() >= site_count) return std::nullopt;
    segment->devices[device] = Decode(row);
  }
  return *std::move(segment);
}

}  // namespace

std::string EncodeState(const RankState& state) {
  const ReplayState& replay = state.replay;
  v1::StreamState message;
  message.set_footing(static_cast<uint32_t>(replay.footing));
  message.set_next_allocation(replay.next_allocation);
  message.set_thread(replay.thread);
  for (const std::string& text : replay.definitions.texts) message.add_texts(text);
  for (const SiteId site : replay.definitions.sites) message.add_sites(site);
  EncodeOpenSegment(replay.open, message);
  for (const auto& [site, lesson] : state.lessons) {
    v1::SiteLesson& row = (*message.mutable_lessons())[site];
    row.set_category(static_cast<uint32_t>(lesson.category));
    row.set_op(lesson.op);
  }
  message.set_segments(state.segments);
  message.set_pattern(state.pattern);
  for (const auto& [device, summary] : state.step) {
    v1::StepSoFar& row = (*message.mutable_step_so_far())[device];
    *row.mutable_summary() = summary.step;
    row.set_parts(EncodeParts(summary.parts));
  }
  return Compress(message);
}

std::optional<RankState> DecodeState(std::string_view bytes, SiteId site_count) {
  v1::StreamState message;
  const auto is_site = [&](SiteId site) { return site < site_count; };
  if (!Decompress(bytes, message) || message.footing() > static_cast<uint32_t>(Footing::kLost) ||
      message.texts().empty() || message.sites().empty() ||
      !std::ranges::all_of(message.sites(), is_site)) {
    return std::nullopt;
  }
  std::optional<Segment> open = DecodeOpenSegment(message, site_count);
  if (!open) return std::nullopt;
  RankState state;
  state.replay = {static_cast<Footing>(message.footing()),
                  *std::move(open),
                  message.next_allocation(),
                  static_cast<uint16_t>(message.thread()),
                  {{message.texts().begin(), message.texts().end()},
                   {message.sites().begin(), message.sites().end()}}};
  for (const auto& [site, row] : message.lessons()) {
    if (!is_site(row.op())) return std::nullopt;
    state.lessons[site] = {CategoryAt(row.category()), row.op()};
  }
  state.segments = message.segments();
  state.pattern = message.pattern();
  for (const auto& [device, row] : message.step_so_far()) {
    absl::StatusOr<std::vector<PeakPart>> parts = DecodeParts(row.parts(), site_count);
    if (!parts.ok()) return std::nullopt;
    state.step[device] = {row.summary(), *std::move(parts)};
  }
  return state;
}

}  // namespace rankmem::store
