#include "aggregator/formats/export/history.h"

#include <utility>

#include "aggregator/model/status_macros.h"

namespace rankmem::exporting {

using Kind = Change::Kind;

absl::Status ForEachRow(const Job& job, store::StepFilter filter,
                        absl::FunctionRef<absl::Status(const store::StepRow&)> visit) {
  constexpr int64_t kRowsAtATime = 1000;
  while (true) {
    RANKMEM_ASSIGN_OR_RETURN(const auto rows, store::ReadSteps(job.db, filter, kRowsAtATime));
    if (rows.empty()) return absl::OkStatus();
    for (const store::StepRow& row : rows) {
      if (!job.output.wanted()) return absl::CancelledError("the export is no longer wanted");
      RANKMEM_RETURN_IF_ERROR(visit(row));
    }
    filter.first_step = rows.back().key.step;
    filter.first_rank = rows.back().key.rank;
    filter.first_device = rows.back().device + 1;
  }
}

void History::Tell(Visit visit, Kind kind, const Live& live) const {
  if (devices_.contains(live.allocation.device)) visit({kind, time_ns_, live.id, live.allocation});
}

// Both lists are oldest first. After a gap, some of the old are gone and some of the carried are
// new.
void History::CarryOver(const Segment& segment, Visit visit) {
  std::vector<Live> carried;
  for (const Live& old : live_) {
    const Allocation* next =
        carried.size() < segment.carried ? &segment.allocations[carried.size()] : nullptr;
    const Allocation& before = old.allocation;
    if (!next || next->bytes != before.bytes || next->site != before.site ||
        next->device != before.device) {
      Tell(visit, Kind::kFree, old);
      continue;
    }
    carried.push_back({old.id, *next});
    if (next->category == before.category) continue;
    Tell(visit, Kind::kLeaveCategory, old);
    Tell(visit, Kind::kJoinCategory, carried.back());
  }
  const Kind kind = std::exchange(begun_, true) ? Kind::kAllocate : Kind::kOld;
  while (carried.size() < segment.carried) {
    carried.push_back({next_id_++, segment.allocations[carried.size()]});
    Tell(visit, kind, carried.back());
  }
  live_ = std::move(carried);
}

void History::Follow(const Segment& segment, int64_t clock_offset_ns, Visit visit,
                     VisitOperator visit_operator) {
  Advance(segment.start_ns + clock_offset_ns);
  CarryOver(segment, visit);
  while (live_.size() < segment.allocations.size())
    live_.push_back({next_id_++, segment.allocations[live_.size()]});
  for (const Event& event : segment.events) {
    Advance(event.time_ns + clock_offset_ns);
    if (event.adds() || event.frees()) {
      Tell(visit, event.adds() ? Kind::kAllocate : Kind::kFree, live_[event.subject]);
    } else if (event.is_operator()) {
      visit_operator(event, time_ns_);
    }
  }
  std::erase_if(live_, [](const Live& live) { return live.allocation.freed; });
}

absl::Status ForEachChange(const Job& job, History::Visit visit) {
  History history(job.steps.devices);
  store::StepFilter each_step_once = job.steps;
  each_step_once.devices = {kCpu, kCpu};
  return ForEachRow(job, each_step_once, [&](const store::StepRow& row) -> absl::Status {
    RANKMEM_ASSIGN_OR_RETURN(const auto segments,
                             store::ReadSegments(job.db, row.key, job.sites.size()));
    for (const Segment& segment : segments) history.Follow(segment, row.clock_offset_ns, visit);
    return absl::OkStatus();
  });
}

}  // namespace rankmem::exporting
