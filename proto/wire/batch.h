// Writes and reads the packed columns of a v1::Batch.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::wire {

// One row of v1::EventColumns. Members that the kind does not use are 0.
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

// One row of v1::SiteColumns.
struct SiteRow {
  uint32_t parent = 0;
  v1::FrameKind kind = v1::FRAME_KIND_UNSPECIFIED;
  uint32_t name = 0;
  uint32_t file = 0;
  uint32_t line = 0;
  uint32_t column = 0;
};

// Builds the numbered batches of one stream.
class BatchWriter {
 public:
  explicit BatchWriter(uint64_t first_sequence = 1) : sequence_(first_sequence - 1) {}

  // Precondition: the batch is empty.
  void Restart(const v1::Checkpoint& checkpoint);
  void AddText(std::string text);
  void AddSite(const SiteRow& site);
  // Times must not decrease. A new allocation takes the next id, whatever `event` says.
  void AddEvent(const Event& event);

  bool empty() const { return weight_ == 0; }
  // The batch has reached the end of a step, or a size that is well within gRPC's limit.
  bool full() const;

  // Returns the batch and begins the next.
  v1::Batch Take();

 private:
  v1::Batch batch_;
  size_t weight_ = 0;  // an upper bound of the encoded size
  bool step_ended_ = false;
  uint64_t sequence_;
  uint64_t next_allocation_ = 0;
  int64_t time_ns_ = 0;
};

// Adds `batch` unless the request is full. One batch always fits.
bool AddIfRoom(v1::IngestRequest& request, size_t& request_bytes, const v1::Batch& batch);

// Checks that every kind is known and that the columns have the lengths that the kinds imply.
absl::Status CheckColumns(const v1::Batch& batch);

// Walks over the events of a batch that has passed CheckColumns, and must not outlive it.
class EventReader {
 public:
  EventReader(const v1::EventColumns& columns, uint64_t next_allocation)
      : columns_(columns), next_allocation_(next_allocation), time_ns_(columns.base_time_ns()) {}

  bool done() const { return row_ == columns_.kinds_size(); }
  Event Next();

 private:
  const v1::EventColumns& columns_;
  uint64_t next_allocation_;
  uint64_t time_ns_;  // unsigned, so that absurd deltas wrap around harmlessly
  int row_ = 0;
  int allocation_row_ = 0;
  int size_row_ = 0;
  int site_row_ = 0;
  int device_row_ = 0;
  int value_row_ = 0;
};

}  // namespace rankmem::wire
