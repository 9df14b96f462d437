// What the tracker gives the later stages: one rank's events of one step, as plain data.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/device.h"
#include "aggregator/model/site_table.h"

namespace rankmem {

struct Allocation {
  // Facts, from the rank.
  uint64_t id = 0;
  uint64_t bytes = 0;
  SiteId site = 0;
  SiteId tensor = 0;  // the name of the tensor that gives it its role
  v1::Role role = v1::ROLE_UNSPECIFIED;
  std::optional<Category> given{};  // beyond all rules: by an imported file, or for a workspace
  Device device = kCpu;
  bool freed = false;
  bool freed_in_call = false;
  bool collected = false;  // freed by Python's garbage collector

  // Conclusions, from the categorizer. They stay with an allocation that outlives its chunk.
  SiteId op = 0;
  Category category = Category::kUnknown;
  Category proven = Category::kUnknown;  // by data flow
  bool from_gradient = false;
  bool used_later = false;    // by an operator, in a later step than its own
  uint8_t unused_traces = 0;  // how many such steps were traced and did not use it

  bool operator==(const Allocation&) const = default;
};

struct Event {
  int64_t time_ns = 0;
  // An index into Chunk::allocations; or a site, see below.
  uint32_t subject = 0;
  uint16_t thread = 0;
  // A v1::EventKind: ALLOCATE, ADOPT, FREE, READ, WRITE, ROLE, or one about a site.
  uint8_t kind = 0;

  bool adds() const { return kind == v1::EVENT_KIND_ALLOCATE || kind == v1::EVENT_KIND_ADOPT; }
  bool frees() const { return kind == v1::EVENT_KIND_FREE; }
  bool is_operator() const {
    return kind == v1::EVENT_KIND_BEGIN_OPERATOR || kind == v1::EVENT_KIND_END_OPERATOR;
  }
  bool is_about_site() const {
    return is_operator() || kind == v1::EVENT_KIND_FAIL || kind == v1::EVENT_KIND_EXTEND_GRAPH;
  }
};

struct Failure {
  uint64_t bytes = 0;
  SiteId site = 0;
  size_t events_before = 0;
  std::optional<uint64_t> reserved_bytes{};
  std::optional<uint64_t> device_free_bytes{};
};

// What an allocator said of a device, beyond the allocations.
struct DeviceFacts {
  std::optional<uint64_t> reserved_bytes;
  uint64_t peak_reserved_bytes = 0;
  std::optional<uint64_t> allocated_bytes;
  std::optional<Failure> failure;  // the last
};

// A whole step or, if that is very long or has a gap, one stretch of it.
struct Chunk {
  uint64_t step = 0;
  int64_t start_ns = 0;  // on the rank's clock, like all times here
  int64_t end_ns = 0;
  bool ends_step = false;
  bool complete = true;
  bool traced = false;

  // Oldest first. The first `carried` were live when the chunk began.
  std::vector<Allocation> allocations;
  uint32_t carried = 0;
  std::vector<Event> events;
  std::map<Device, DeviceFacts> devices;
  v1::Readings readings;  // the latest
};

}  // namespace rankmem
