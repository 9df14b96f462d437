// The history stores each step apart, while most file formats need one continuous list of
// allocations and frees. ChangeFollower joins a rank's chunks into such a list, and gives each
// allocation one id for its whole life. A format's writer owns its followers, and uses them on the
// export's thread.
#pragma once

#include <absl/functional/function_ref.h>

#include <cstdint>
#include <vector>

#include "aggregator/formats/export/writers.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::exporting {

// Visits the step records that `filter` selects, in order. Stops if the output is no longer wanted.
absl::Status ForEachRow(const ExportTask& task, history::StepFilter filter,
                        absl::FunctionRef<absl::Status(const history::StepRecord&)> visit);

// A Change is one change to a rank's memory.
struct Change {
  enum class Kind : uint8_t {
    kOld,  // was already live when the exported steps begin
    kAllocate,
    kFree,
    kLeaveCategory,  // between two steps; kJoinCategory follows at once
    kJoinCategory,
  };

  Kind kind;
  int64_t time_ns;
  uint64_t id;
  const Allocation& allocation;

  bool adds() const { return kind != Kind::kFree && kind != Kind::kLeaveCategory; }
};

class ChangeFollower {
 public:
  using Visit = absl::FunctionRef<void(const Change&)>;
  using VisitOperator = absl::FunctionRef<void(const Event&, int64_t time_ns)>;

  explicit ChangeFollower(DeviceRange devices) : devices_(devices) {}

  // Visits the changes of the rank's next chunk. Their times never decrease.
  void Follow(
      const Chunk& chunk, int64_t clock_offset_ns, Visit visit,
      VisitOperator visit_operator = [](const Event&, int64_t) {});
  // Returns the later of `time_ns` and every time so far.
  int64_t Advance(int64_t time_ns) { return time_ns_ = std::max(time_ns_, time_ns); }

 private:
  struct Live {
    uint64_t id = 0;
    Allocation allocation;
  };

  void Emit(Visit visit, Change::Kind kind, const Live& live) const;
  void CarryOver(const Chunk& chunk, Visit visit);

  DeviceRange devices_;
  std::vector<Live> live_;  // in the order of a chunk's allocations
  uint64_t next_id_ = 0;
  int64_t time_ns_ = 0;
  bool begun_ = false;
};

// A Moment lies after the first `events` events of one chunk of a step.
struct Moment {
  uint64_t step = history::kLastStep;
  size_t chunk = SIZE_MAX;
  size_t events = 0;
};

// Visits the changes in the task's steps, up to `end`. Precondition: the task names one rank.
absl::Status ForEachChange(const ExportTask& task, ChangeFollower::Visit visit, Moment end = {});

}  // namespace rankmem::exporting
