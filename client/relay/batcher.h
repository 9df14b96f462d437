#pragma once

#include <functional>
#include <string>
#include <utility>

#include "client/ring/record.h"
#include "proto/wire/batch.h"

namespace rankmem::relay {

// Turns a ring's records into batches, and hands each to a sink as it fills.
class Batcher {
 public:
  using Sink = std::function<void(v1::Batch)>;

  Batcher(uint64_t first_sequence, Sink sink) : sink_(std::move(sink)), writer_(first_sequence) {}

  void Add(const ring::Record& record);
  // Hands over the current batch, unless it is empty.
  void Flush();
  // Hands over the stream's last batch.
  void End(v1::Ending ending, uint64_t lost_events);

 private:
  void AddText(const ring::TextRecord& piece);
  void AddSite(const ring::SiteRecord& site);
  void Restart(const ring::CheckpointRecord& record);

  Sink sink_;
  wire::BatchWriter writer_;
  std::string text_;  // the pieces so far
};

}  // namespace rankmem::relay
