#include "aggregator/formats/export/changes.h"

#include <algorithm>
#include <utility>

#include "aggregator/model/status_macros.h"

namespace rankmem::exporting {

using Kind = Change::Kind;

absl::Status ForEachRow(const ExportTask& task, history::StepFilter filter,
                        absl::FunctionRef<absl::Status(const history::StepRecord&)> visit) {
  constexpr int64_t kRowsAtATime = 1000;
  while (true) {
    RANKMEM_ASSIGN_OR_RETURN(const auto rows, task.history.ReadFirstSteps(filter, kRowsAtATime));
    if (rows.empty()) return absl::OkStatus();
    for (const history::StepRecord& row : rows) {
      if (!task.output.wanted()) return absl::CancelledError("the client has cancelled the export");
      RANKMEM_RETURN_IF_ERROR(visit(row));
    }
    filter.first_step = rows.back().key.step;
    filter.first_rank = rows.back().key.rank;
    filter.first_device = rows.back().device + 1;
  }
}

void ChangeFollower::Emit(Visit visit, Kind kind, const Live& live) const {
  if (devices_.contains(live.allocation.device)) visit({kind, time_ns_, live.id, live.allocation});
}

// Matches the allocations that the last chunk left against those that `chunk` carries. Both lists
// are oldest first. They differ only after lost events, or if steps in between are not stored.
void ChangeFollower::CarryOver(const Chunk& chunk, Visit visit) {
  std::vector<Live> carried;
  for (const Live& old : live_) {
    const Allocation* next =
        carried.size() < chunk.carried ? &chunk.allocations[carried.size()] : nullptr;
    const Allocation& before = old.allocation;
    if (!next || next->bytes != before.bytes || next->site != before.site ||
        next->device != before.device) {
      Emit(visit, Kind::kFree, old);
      continue;
    }
    carried.push_back({old.id, *next});
    if (next->category == before.category) continue;
    Emit(visit, Kind::kLeaveCategory, old);
    Emit(visit, Kind::kJoinCategory, carried.back());
  }
  const Kind kind = std::exchange(begun_, true) ? Kind::kAllocate : Kind::kOld;
  while (carried.size() < chunk.carried) {
    carried.push_back({next_id_++, chunk.allocations[carried.size()]});
    Emit(visit, kind, carried.back());
  }
  live_ = std::move(carried);
}

void ChangeFollower::Follow(const Chunk& chunk, int64_t clock_offset_ns, Visit visit,
                            VisitOperator visit_operator) {
  Advance(chunk.start_ns + clock_offset_ns);
  CarryOver(chunk, visit);
  while (live_.size() < chunk.allocations.size())
    live_.push_back({next_id_++, chunk.allocations[live_.size()]});
  for (const Event& event : chunk.events) {
    Advance(event.time_ns + clock_offset_ns);
    if (event.adds() || event.frees()) {
      Emit(visit, event.adds() ? Kind::kAllocate : Kind::kFree, live_[event.subject]);
    } else if (event.is_operator()) {
      visit_operator(event, time_ns_);
    }
  }
  std::erase_if(live_, [](const Live& live) { return live.allocation.freed; });
}

absl::Status ForEachChange(const ExportTask& task, ChangeFollower::Visit visit, Moment end) {
  ChangeFollower follower(task.steps.devices);
  history::StepFilter each_step_once = task.steps;
  each_step_once.devices = {kCpu, kCpu};
  each_step_once.last_step = std::min(each_step_once.last_step, end.step);
  return ForEachRow(task, each_step_once, [&](const history::StepRecord& row) -> absl::Status {
    RANKMEM_ASSIGN_OR_RETURN(auto chunks, task.history.ReadChunks(row.key, task.sites.size()));
    if (row.key.step == end.step && end.chunk < chunks.size()) {
      chunks.resize(end.chunk + 1);
      chunks.back().events.resize(std::min(end.events, chunks.back().events.size()));
    }
    for (const Chunk& chunk : chunks) follower.Follow(chunk, row.clock_offset_ns, visit);
    return absl::OkStatus();
  });
}

}  // namespace rankmem::exporting
