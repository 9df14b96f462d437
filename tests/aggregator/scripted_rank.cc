#include "tests/aggregator/scripted_rank.h"

#include "proto/wire/protocol.h"

namespace rankmem {

ScriptedRank::ScriptedRank(uint32_t rank, uint32_t world_size) {
  static uint64_t streams = 0;
  hello.set_protocol_version(wire::kProtocolVersion);
  hello.set_run("run");
  hello.set_stream_id(++streams);
  hello.set_rank(rank);
  hello.set_world_size(world_size);
  hello.set_host("host");
  Resync(0, 0);
}

uint32_t ScriptedRank::Text(const std::string& text) {
  writer_.AddText(text);
  return ++texts_;
}

uint32_t ScriptedRank::Frame(v1::FrameKind kind, const std::string& name, uint32_t parent) {
  writer_.AddSite({.parent = parent, .kind = kind, .name = Text(name)});
  return ++sites_;
}

uint32_t ScriptedRank::Line(const std::string& file, uint32_t line, uint32_t parent,
                            const std::string& function) {
  writer_.AddSite({parent, v1::FRAME_KIND_PYTHON, Text(function), Text(file), line});
  return ++sites_;
}

ScriptedRank::Id ScriptedRank::Allocate(uint64_t bytes, uint32_t site, uint32_t device) {
  Add({.kind = v1::EVENT_KIND_ALLOCATE, .bytes = bytes, .site = site, .device = device});
  return next_id_++;
}

ScriptedRank::Id ScriptedRank::WithRole(Id id, v1::Role role, const std::string& tensor) {
  const uint32_t name = tensor.empty() ? 0 : Frame(v1::FRAME_KIND_TENSOR, tensor);
  Add({.kind = v1::EVENT_KIND_ROLE,
       .allocation = id,
       .site = name,
       .value = static_cast<uint32_t>(role)});
  return id;
}

ScriptedRank::Id ScriptedRank::Operator(uint32_t site, std::initializer_list<Id> operands,
                                        uint64_t result_bytes) {
  Add({.kind = v1::EVENT_KIND_BEGIN_OPERATOR,
       .site = Frame(v1::FRAME_KIND_OPERATOR, "aten::op", site)});
  for (const Id id : operands) Add({.kind = v1::EVENT_KIND_READ, .allocation = id});
  const Id result = Allocate(result_bytes, site);
  Add({.kind = v1::EVENT_KIND_END_OPERATOR});
  return result;
}

void ScriptedRank::OperatorInPlace(uint32_t site, Id changed, Id operand) {
  Add({.kind = v1::EVENT_KIND_BEGIN_OPERATOR,
       .site = Frame(v1::FRAME_KIND_OPERATOR, "aten::op_", site)});
  Add({.kind = v1::EVENT_KIND_WRITE, .allocation = changed});
  Add({.kind = v1::EVENT_KIND_READ, .allocation = operand});
  Add({.kind = v1::EVENT_KIND_END_OPERATOR});
}

void ScriptedRank::Add(wire::Event event) {
  event.time_ns = time_ns_ += kEventNs;
  writer_.AddEvent(event);
  if (writer_.full()) Cut();
}

void ScriptedRank::Resync(uint64_t step, uint64_t lost_events) {
  Cut();
  v1::Checkpoint checkpoint;
  checkpoint.set_step(step);
  checkpoint.set_lost_events(lost_events);
  checkpoint.set_next_allocation(next_id_);
  checkpoint.set_time_ns(time_ns_);
  writer_.Restart(checkpoint);
  texts_ = sites_ = 0;
}

void ScriptedRank::Cut() {
  if (!writer_.empty()) batches_.push_back(writer_.Take());
}

void ScriptedRank::End(v1::Ending ending) {
  batches_.emplace_back(writer_.Take()).set_ending(ending);
}

}  // namespace rankmem
