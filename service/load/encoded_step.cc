#include "service/load/encoded_step.h"

#include <algorithm>
#include <utility>

#include "proto/wire/pattern.h"
#include "proto/wire/timing.h"

namespace rankmem::load {
namespace {

// The times of the result count from the step's start.
v1::EventColumns ColumnsOf(const RecordedStep& step, uint32_t time_unit_ns) {
  v1::Checkpoint start;
  start.set_next_allocation(step.first_allocation);
  wire::BatchWriter writer(1, time_unit_ns);
  writer.Restart(start);
  for (wire::Event event : step.events) {
    event.time_ns -= step.start_ns;
    writer.AddEvent(event);
  }
  return writer.Take().events();
}

std::string WithoutTimes(const v1::EventColumns& events) {
  v1::EventColumns copy;
  wire::ForEachColumn(events, copy, [](const auto& from, auto& to, auto) { to = from; });
  return copy.SerializeAsString();
}

// `has_entry` says which kinds of event use the column.
PackedColumn PackColumn(int field_number, const auto& values, const v1::EventColumns& events,
                        bool wire::Layout::* has_entry = nullptr) {
  PackedColumn column(field_number);
  auto value = values.begin();
  for (const int kind : events.kinds()) {
    if (!has_entry || wire::kLayouts[kind].*has_entry) {
      column.Add(*value++);
    } else {
      column.Skip();
    }
  }
  return column;
}

}  // namespace

EncodedStep::EncodedStep(RecordedStep step, uint32_t time_unit_ns,
                         absl::node_hash_set<std::string>& patterns)
    : number_(step.number),
      finished_(step.finished()),
      resync_(std::move(step.resync)),
      definitions_(std::move(step.definitions)),
      readings_(std::move(step.readings)) {
  const v1::EventColumns events = ColumnsOf(step, time_unit_ns);
  Pack(events);
  BuildIndex(events);
  if (!finished_ || events.kinds_size() > wire::Pattern::kMaxEvents) return;
  if (std::string bytes = WithoutTimes(events); bytes.size() <= wire::Pattern::kMaxBytes)
    pattern_ = &*patterns.insert(std::move(bytes)).first;
}

void EncodedStep::Pack(const v1::EventColumns& events) {
  using Columns = v1::EventColumns;
  using wire::Layout;
  time_deltas_ = PackColumn(Columns::kTimeDeltasFieldNumber, events.time_deltas(), events);
  columns_ = {PackColumn(Columns::kKindsFieldNumber, events.kinds(), events),
              PackColumn(Columns::kAllocationsFieldNumber, events.allocations(), events,
                         &Layout::allocation),
              PackColumn(Columns::kSitesFieldNumber, events.sites(), events, &Layout::site),
              PackColumn(Columns::kDevicesFieldNumber, events.devices(), events, &Layout::device),
              PackColumn(Columns::kValuesFieldNumber, events.values(), events, &Layout::value)};
  sizes_.assign(events.sizes().begin(), events.sizes().end());
  event_bytes_ = events.ByteSizeLong();
  timing_ = wire::TimingOf(events);
}

void EncodedStep::BuildIndex(const v1::EventColumns& events) {
  index_.reserve(events.kinds_size() + 1);
  IndexEntry entry;
  index_.push_back(entry);
  for (int event = 0; event < events.kinds_size(); ++event) {
    const uint64_t delta = events.time_deltas(event);
    entry.time_ns += static_cast<int64_t>(delta * events.time_unit_ns());
    entry.long_deltas += delta >= wire::kLongDelta ? 1 : 0;
    entry.sizes += wire::kLayouts[events.kinds(event)].size ? 1 : 0;
    index_.push_back(entry);
  }
}

std::span<const uint64_t> EncodedStep::SizesBetween(Position from, Position to) const {
  return std::span(sizes_).first(index_[to.event].sizes).subspan(index_[from.event].sizes);
}

EncodedStep::Position EncodedStep::EndOfBatch(Position from, int64_t elapsed_ns) const {
  // The definitions of several recorded batches must not add up to more than a message can have.
  constexpr size_t kMaxDefinitionBytes = size_t{1} << 20U;
  const auto waiting = std::span(index_).subspan(from.event + 1);
  const auto happened =
      std::ranges::upper_bound(waiting, elapsed_ns, {}, &IndexEntry::time_ns) - waiting.begin();
  Position to = from;
  to.event += std::min(static_cast<int>(happened), wire::kMaxBatchRows);
  size_t bytes = 0;
  for (const Definitions& next : std::span(definitions_).subspan(from.definitions)) {
    if (next.event >= to.event && to.event < end().event) break;
    bytes += next.bytes;
    if (bytes > kMaxDefinitionBytes && to.definitions > from.definitions)
      return {next.event, to.definitions};
    ++to.definitions;
  }
  return to;
}

size_t EncodedStep::EstimateBytes(Position from, Position to) const {
  size_t bytes = event_bytes_ * (to.event - from.event) / std::max(end().event, 1);
  for (size_t index = from.definitions; index < to.definitions; ++index)
    bytes += definitions_[index].bytes;
  return bytes;
}

v1::Batch EncodedStep::MakeBatch(Position from, Position to, int64_t start_ns) const {
  v1::Batch batch;
  if (resync_ && from == Position()) {
    *batch.mutable_checkpoint() = *resync_;
    batch.mutable_checkpoint()->set_time_ns(start_ns);
  }
  for (size_t index = from.definitions; index < to.definitions; ++index) {
    if (definitions_[index].batch.has_placement()) batch.clear_placement();
    batch.MergeFrom(definitions_[index].batch);
  }
  if (from.event == to.event) return batch;

  v1::EventColumns& events = *batch.mutable_events();
  time_deltas_.CopyTo(events, from.event, to.event);
  for (const PackedColumn& column : columns_) column.CopyTo(events, from.event, to.event);
  const std::span<const uint64_t> sizes = SizesBetween(from, to);
  events.mutable_sizes()->Add(sizes.data(), sizes.data() + sizes.size());
  events.set_base_time_ns(start_ns + TimeAfter(from.event));
  events.set_time_unit_ns(timing_.time_unit_ns());
  return batch;
}

v1::Timing EncodedStep::MakeTiming(Position from, Position to, int64_t start_ns) const {
  v1::Timing timing;
  timing.set_base_time_ns(start_ns + TimeAfter(from.event));
  timing.set_time_unit_ns(timing_.time_unit_ns());
  timing.set_deltas(timing_.deltas().substr(from.event, to.event - from.event));
  const auto long_deltas = timing_.long_deltas().begin();
  timing.mutable_long_deltas()->Add(long_deltas + index_[from.event].long_deltas,
                                    long_deltas + index_[to.event].long_deltas);
  return timing;
}

bool EncodedStep::HasEventsOf(const EncodedStep& other, Position from, Position to) const {
  if (pattern_ && pattern_ == other.pattern_) return true;
  const auto are_equal = [&](const PackedColumn& a, const PackedColumn& b) {
    return a.Between(from.event, to.event) == b.Between(from.event, to.event);
  };
  return to.event <= other.end().event && std::ranges::equal(columns_, other.columns_, are_equal) &&
         std::ranges::equal(SizesBetween(from, to), other.SizesBetween(from, to));
}

}  // namespace rankmem::load
