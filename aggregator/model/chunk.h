// A Chunk has one rank's allocations and events of one step, as plain data. Nearly every step is
// one chunk. A step is cut into several if it has over a million events, or at a resync: a message
// in which the rank lists all its live allocations afresh, as it does after losing events.
//
// The AllocationTracker owns the chunk that it is filling. A query reads its own copies from the
// history.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/device.h"
#include "aggregator/model/site_table.h"

namespace rankmem {

inline constexpr uint8_t kMaxUnusedTraces = 31;

struct Allocation {
  // The rank reports these members.
  uint64_t id = 0;
  uint64_t bytes = 0;
  SiteId site = 0;
  SiteId tensor = 0;  // the name of the tensor that gives it its role
  SiteId shape = 0;   // has a name such as `float32[8,512]`; see ShapeColumns
  v1::Role role = v1::ROLE_UNSPECIFIED;
  std::optional<Category> given{};  // overrides the rules; from an imported file, or for cuBLAS
  Device device = kCpu;
  bool freed = false;
  bool freed_in_call = false;  // freed by the operator or autograd node that allocated it
  bool collected = false;      // freed by Python's garbage collector

  // The Categorizer sets these members. They stay with an allocation that outlives its chunk.
  Category category = Category::kUnknown;
  Category proven = Category::kUnknown;  // the category that data flow has shown
  bool from_gradient = false;            // Its value was computed from a gradient.
  bool used_later = false;               // An operator has used it in a later step than its own.
  uint8_t unused_traces = 0;             // the number of later traced steps that did not use it
  SiteId op = 0;

  // If this is not 0, the entry stands for a group of so many allocations; see groups.h. It has
  // their bytes together, and the id of the oldest. No event refers to a group.
  uint32_t members = 0;

  bool is_group() const { return members > 0; }
  uint32_t count() const { return std::max(members, 1U); }
  bool operator==(const Allocation&) const = default;
};

struct Event {
  int64_t time_ns = 0;
  // The subject is a site if is_about_site(), and otherwise an index into Chunk::allocations.
  uint32_t subject = 0;
  uint16_t thread = 0;
  // The kind is a v1::EventKind: ALLOCATE, ADOPT, FREE, READ, WRITE, ROLE, or one about a site.
  uint8_t kind = 0;

  bool adds() const { return kind == v1::EVENT_KIND_ALLOCATE || kind == v1::EVENT_KIND_ADOPT; }
  bool frees() const { return kind == v1::EVENT_KIND_FREE; }
  bool uses() const { return kind == v1::EVENT_KIND_READ || kind == v1::EVENT_KIND_WRITE; }
  bool is_operator() const {
    return kind == v1::EVENT_KIND_BEGIN_OPERATOR || kind == v1::EVENT_KIND_END_OPERATOR;
  }
  bool is_about_site() const {
    return is_operator() || kind == v1::EVENT_KIND_FAIL || kind == v1::EVENT_KIND_EXTEND_GRAPH;
  }
};

// A Failure is an allocation that the allocator could not make.
struct Failure {
  uint64_t bytes = 0;
  SiteId site = 0;
  size_t events_before = 0;
  std::optional<uint64_t> reserved_bytes{};
  std::optional<uint64_t> device_free_bytes{};
  std::optional<v1::FailureReading> reading{};
};

// DeviceFacts has the totals that an allocator has reported for one device.
struct DeviceFacts {
  std::optional<uint64_t> reserved_bytes;
  uint64_t peak_reserved_bytes = 0;
  std::optional<uint64_t> allocated_bytes;
  std::optional<Failure> failure;  // the latest one
};

// A TimedLayout is the CUDA allocator's layout at one moment of a chunk; see layout.h.
struct TimedLayout {
  size_t events_before = 0;
  v1::Layout layout;
};

struct Chunk {
  uint64_t step = 0;
  int64_t start_ns = 0;  // on the rank's clock, like all times here
  int64_t end_ns = 0;
  bool ends_step = false;
  bool complete = true;
  bool traced = false;
  uint32_t traces = 0;  // counts the traced chunks that have been categorized, and may wrap around

  // The allocations are listed oldest first. The first `carried` of them were already live when the
  // chunk began.
  std::vector<Allocation> allocations;
  uint32_t carried = 0;
  std::vector<Event> events;
  std::map<Device, DeviceFacts> devices;
  std::map<Device, TimedLayout> layouts;  // that of the last failure, or else the last
  std::vector<v1::Census> censuses;       // with the run's numbers for their sites
  v1::Readings readings;                  // the latest measurements of the host and the GPUs
};

}  // namespace rankmem
