// A batch is a numbered piece of one rank's stream of events, stored column by column so that it
// encodes compactly. BatchWriter builds batches from events, and EventReader turns them back into
// events.
//
// The relay and the importer each own a writer for a stream, and the aggregator makes a reader for
// each batch. Neither class is thread-safe.
#pragma once

#include <absl/status/status.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::wire {

// An Event is one row of v1::EventColumns. Members that its kind does not use are 0.
struct Event {
  v1::EventKind kind = v1::EVENT_KIND_UNSPECIFIED;
  int64_t time_ns = 0;
  uint64_t allocation = 0;  // an id, also where the wire leaves it implied
  uint64_t bytes = 0;
  uint32_t site = 0;
  uint32_t device = 0;
  uint32_t value = 0;

  bool operator==(const Event&) const = default;
};

// A SiteRow is one row of v1::SiteColumns.
struct SiteRow {
  uint32_t parent = 0;
  v1::FrameKind kind = v1::FRAME_KIND_UNSPECIFIED;
  uint32_t name = 0;
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t column = 0;
};

// A batch is full with this many events, and with fewer if it also has texts or sites.
inline constexpr int kMaxBatchRows = 43'691;
// A layout within these limits fits into a batch that is full already.
inline constexpr size_t kMaxLayoutSegments = 16'384;
inline constexpr size_t kMaxLayoutAddresses = 100'000;
// The aggregator ignores a larger placement, since it stores one whenever it stores the rank.
inline constexpr size_t kMaxPlacementBytes = 4096;

// A BatchWriter builds the numbered batches of one stream.
class BatchWriter {
 public:
  // Times are rounded down to `time_unit_ns`.
  explicit BatchWriter(uint64_t first_sequence = 1, uint32_t time_unit_ns = 1)
      : sequence_(first_sequence - 1), time_unit_ns_(time_unit_ns) {}

  // Begins the batch with a resync. Precondition: the batch is empty.
  void Restart(const v1::Checkpoint& resync);
  void AddText(std::string text);
  void AddSite(const SiteRow& site);
  void SetPlacement(v1::Placement placement);
  void AddShape(uint64_t allocation, uint32_t site);
  // Times must not decrease. A new allocation takes the next id, whatever `event` says.
  void AddEvent(const Event& event);
  // Each of these describes the moment after the last event, and so makes the batch full.
  void EndWith(v1::Layout layout);
  void EndWith(v1::FailureDetail failure);
  void EndWith(v1::Census census);

  bool empty() const { return weight_ == 0; }
  // Returns whether the batch has reached the end of a step, or a size that is still well within
  // gRPC's limit.
  bool full() const;

  // Returns the batch and begins the next.
  v1::Batch Take();

 private:
  v1::Batch batch_;
  size_t weight_ = 0;  // an upper bound of the encoded size
  bool step_ended_ = false;
  uint64_t sequence_;
  uint32_t time_unit_ns_;
  uint64_t next_allocation_ = 0;
  int64_t time_ns_ = 0;
};

// Returns whether one more batch fits, with which the request's batches would have `request_bytes`.
// One batch always fits.
bool HasRoom(const v1::IngestRequest& request, size_t request_bytes);
// Adds `batch` if it fits.
bool AddIfRoom(v1::IngestRequest& request, size_t& request_bytes, const v1::Batch& batch);

// Rows counts the entries that some events take in each column.
struct Rows {
  int events = 0;
  int allocations = 0;
  int sizes = 0;
  int sites = 0;
  int devices = 0;
  int values = 0;

  bool operator==(const Rows&) const = default;
};
Rows RowsIn(const v1::EventColumns& columns);
// Counts the rows of the first `events` events. Precondition: their kinds are valid.
Rows RowsOfFirst(const v1::EventColumns& columns, int events);

// Calls `visit` for each column but the times. It gets that column of `from` and of `to`, and the
// member of Rows that counts it.
template <typename Visit>
void ForEachColumn(const v1::EventColumns& from, v1::EventColumns& to, Visit visit) {
  visit(from.kinds(), *to.mutable_kinds(), &Rows::events);
  visit(from.allocations(), *to.mutable_allocations(), &Rows::allocations);
  visit(from.sizes(), *to.mutable_sizes(), &Rows::sizes);
  visit(from.sites(), *to.mutable_sites(), &Rows::sites);
  visit(from.devices(), *to.mutable_devices(), &Rows::devices);
  visit(from.values(), *to.mutable_values(), &Rows::values);
}

// Counts the events of a batch, whichever way it encodes them.
size_t CountEvents(const v1::Batch& batch);
bool EndsStep(const v1::EventColumns& columns);
// Returns whether the batch has events, and otherwise only its number and perhaps readings.
bool HasOnlyEvents(const v1::Batch& batch);

// Checks that every kind is known and that the columns have the lengths that the kinds imply.
absl::Status CheckColumns(const v1::Batch& batch);

// A Layout says which columns one kind of event uses.
struct Layout {
  bool new_allocation = false;
  bool allocation = false;
  bool size = false;
  bool site = false;
  bool device = false;
  bool value = false;
};

inline constexpr std::array<Layout, v1::EventKind_ARRAYSIZE> kLayouts = [] {
  std::array<Layout, v1::EventKind_ARRAYSIZE> of;
  of[v1::EVENT_KIND_ALLOCATE] = of[v1::EVENT_KIND_ADOPT] = {
      .new_allocation = true, .size = true, .site = true, .device = true};
  of[v1::EVENT_KIND_FREE] = of[v1::EVENT_KIND_FREE_IN_CALL] = {.allocation = true};
  of[v1::EVENT_KIND_FREE_BY_COLLECTOR] = {.allocation = true};
  of[v1::EVENT_KIND_READ] = of[v1::EVENT_KIND_WRITE] = {.allocation = true};
  of[v1::EVENT_KIND_RESTORE] = {.allocation = true, .size = true, .site = true, .device = true};
  of[v1::EVENT_KIND_ROLE] = {.allocation = true, .site = true, .value = true};
  of[v1::EVENT_KIND_CATEGORY] = {.allocation = true, .value = true};
  of[v1::EVENT_KIND_SWITCH_THREAD] = {.value = true};
  of[v1::EVENT_KIND_BEGIN_OPERATOR] = of[v1::EVENT_KIND_EXTEND_GRAPH] = {.site = true};
  of[v1::EVENT_KIND_FAIL] = {.size = true, .site = true, .device = true};
  of[v1::EVENT_KIND_RESERVED] = of[v1::EVENT_KIND_ALLOCATED] = {.size = true, .device = true};
  of[v1::EVENT_KIND_DEVICE_FREE] = {.size = true, .device = true};
  return of;
}();

// An EventReader iterates over the events of a batch that has passed CheckColumns. The batch must
// outlive the reader.
class EventReader {
 public:
  EventReader(const v1::EventColumns& columns, uint64_t next_allocation)
      : next_allocation_(next_allocation),
        time_ns_(columns.base_time_ns()),
        time_unit_ns_(std::max(columns.time_unit_ns(), 1U)),
        kind_(columns.kinds().data()),
        end_(kind_ + columns.kinds_size()),
        time_delta_(columns.time_deltas().data()),
        allocation_(columns.allocations().data()),
        size_(columns.sizes().data()),
        site_(columns.sites().data()),
        device_(columns.devices().data()),
        value_(columns.values().data()) {}

  bool done() const { return kind_ == end_; }

  v1::EventKind next_kind() const { return static_cast<v1::EventKind>(*kind_); }

  Event Next() { return Next(next_kind()); }
  // Precondition: `kind` is next_kind(). If it is a constant, this compiles to a few loads.
  [[gnu::always_inline]] Event Next(v1::EventKind kind) {
    ++kind_;
    time_ns_ += *time_delta_++ * time_unit_ns_;
    Event event{.kind = kind, .time_ns = static_cast<int64_t>(time_ns_)};
    const Layout& layout = kLayouts[kind];
    if (layout.new_allocation) event.allocation = next_allocation_++;
    if (layout.allocation) event.allocation = next_allocation_ - *allocation_++;
    if (layout.size) event.bytes = *size_++;
    if (layout.site) event.site = *site_++;
    if (layout.device) event.device = *device_++;
    if (layout.value) event.value = *value_++;
    return event;
  }

 private:
  uint64_t next_allocation_;
  uint64_t time_ns_;  // unsigned, so that absurd deltas wrap around harmlessly
  uint64_t time_unit_ns_;
  const int* kind_;
  const int* end_;
  const uint64_t* time_delta_;
  const uint64_t* allocation_;
  const uint64_t* size_;
  const uint32_t* site_;
  const uint32_t* device_;
  const uint32_t* value_;
};

}  // namespace rankmem::wire
