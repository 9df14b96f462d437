// A Batcher turns the records of a ring into batches, which are the numbered messages that the
// aggregator takes, and hands each to a sink when it is full or flushed. It adds the Sampler's
// readings to the last batch of each step, and once a second within a long step.
//
// The relay's main loop owns it, and uses it from that one thread.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <utility>

#include "client/relay/detail_reader.h"
#include "client/relay/sampler.h"
#include "client/ring/record.h"
#include "proto/wire/batch.h"

namespace rankmem::relay {

class Batcher {
 public:
  // In microseconds, nearly every event's time takes one byte.
  static constexpr uint32_t kTimeUnitNs = 1000;

  using Sink = std::function<void(v1::Batch)>;

  Batcher(uint64_t first_sequence, Sampler& sampler, Sink sink)
      : sampler_(sampler), sink_(std::move(sink)), writer_(first_sequence, kTimeUnitNs) {}

  void Add(const ring::Record& record);
  // Hands over the current batch, unless it is empty.
  void Flush();
  // Hands over the stream's last batch.
  void End(v1::Ending ending, uint64_t lost_events, std::optional<uint32_t> signal);

  uint64_t steps() const { return steps_; }

 private:
  void AddEvent(const ring::Record& record);
  v1::Batch Take();
  void AddText(const ring::TextRecord& piece);
  void AddSite(const ring::SiteRecord& site);
  void BeginResync(const ring::ResyncRecord& record);

  Sampler& sampler_;
  Sink sink_;
  wire::BatchWriter writer_;
  DetailReader details_;
  std::string text_;  // the pieces so far
  uint64_t steps_ = 0;
  int64_t readings_due_ns_ = 0;
};

}  // namespace rankmem::relay
