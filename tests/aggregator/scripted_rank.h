// ScriptedRank writes the stream of a rank that does exactly what a test says. Each event takes a
// microsecond. The test owns it, and passes its batches to whatever is being tested.
#pragma once

#include <initializer_list>
#include <string>
#include <vector>

#include "proto/wire/batch.h"

namespace rankmem {

class ScriptedRank {
 public:
  using Id = uint64_t;

  explicit ScriptedRank(uint32_t rank = 0, uint32_t world_size = 1);

  v1::Hello hello;

  uint32_t Frame(v1::FrameKind kind, const std::string& name, uint32_t parent = 0);
  uint32_t Line(const std::string& file, uint32_t line, uint32_t parent = 0,
                const std::string& function = "main");

  Id Allocate(uint64_t bytes, uint32_t site = 0, uint32_t device = 0);
  void Free(Id id) { Add({.kind = v1::EVENT_KIND_FREE, .allocation = id}); }
  Id WithRole(Id id, v1::Role role, const std::string& tensor = "");
  // A traced call at `site`, which allocates its result.
  Id Operator(uint32_t site, std::initializer_list<Id> operands, uint64_t result_bytes);
  void OperatorInPlace(uint32_t site, Id changed, Id operand);
  void EndStep() { Add({.kind = v1::EVENT_KIND_END_STEP}); }
  void Add(wire::Event event);

  // The next event happens at `time_ns`.
  void At(int64_t time_ns) { time_ns_ = time_ns - kEventNs; }
  // Starts afresh in `step`, with nothing live and no site known.
  void Resync(uint64_t step, uint64_t lost_events);
  // Ends the current batch.
  void Cut();
  void End(v1::Ending ending = v1::ENDING_STOPPED);

  v1::Batch& last_batch() { return batches_.back(); }
  const std::vector<v1::Batch>& batches() const { return batches_; }

 private:
  static constexpr int64_t kEventNs = 1000;

  uint32_t Text(const std::string& text);

  wire::BatchWriter writer_;
  std::vector<v1::Batch> batches_;
  uint32_t texts_ = 0;
  uint32_t sites_ = 0;
  Id next_id_ = 0;
  int64_t time_ns_ = 0;
};

}  // namespace rankmem
