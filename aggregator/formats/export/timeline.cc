// These writers make the two JSON files of PyTorch's `export_memory_timeline`.

#include <fmt/ranges.h>

#include <array>
#include <utility>

#include "aggregator/formats/export/changes.h"
#include "aggregator/formats/torch_timeline.h"
#include "aggregator/model/status_macros.h"

namespace rankmem::exporting {
namespace {

using Kind = Change::Kind;
using Sizes = std::array<int64_t, 1 + torch_timeline::kColumns.size()>;  // the first is always 0

int64_t SignedBytes(const Change& change) {
  const auto bytes = static_cast<int64_t>(change.allocation.bytes);
  return change.adds() ? bytes : -bytes;
}

int ActionOf(Kind kind) {
  if (kind == Kind::kOld) return torch_timeline::kPreexisting;
  if (kind == Kind::kAllocate) return torch_timeline::kCreate;
  return kind == Kind::kFree ? torch_timeline::kDestroy : torch_timeline::kIncrementVersion;
}

// Visits one row for the preexisting memory, and one for each change. PyTorch merges the changes of
// one microsecond, which can hide a peak, so this does not.
absl::Status ForEachLevel(const ExportTask& task,
                          absl::FunctionRef<void(int64_t time_ns, const Sizes&)> visit) {
  Sizes sizes{};
  std::optional<int64_t> old_ns;
  RANKMEM_RETURN_IF_ERROR(ForEachChange(task, [&](const Change& change) {
    if (change.kind != Kind::kOld && old_ns) visit(*old_ns, sizes);
    old_ns.reset();
    sizes[1 + torch_timeline::ColumnOf(change.allocation.category)] += SignedBytes(change);
    if (change.kind == Kind::kOld) {
      old_ns = change.time_ns;
    } else if (change.kind != Kind::kLeaveCategory) {
      visit(change.time_ns, sizes);
    }
  }));
  if (old_ns) visit(*old_ns, sizes);
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteRawTimeline(const ExportTask& task) {
  task.output.Write("[");
  const char* separator = "";
  RANKMEM_RETURN_IF_ERROR(ForEachChange(task, [&](const Change& change) {
    task.output.Format("{}[{}, {}, {}, {}]", std::exchange(separator, ", "),
                       change.kind == Kind::kOld ? -1 : change.time_ns, ActionOf(change.kind),
                       SignedBytes(change), torch_timeline::ColumnOf(change.allocation.category));
  }));
  task.output.Write("]\n");
  return absl::OkStatus();
}

absl::Status WriteTimeline(const ExportTask& task) {
  task.output.Write("[[");
  const char* separator = "";
  RANKMEM_RETURN_IF_ERROR(ForEachLevel(task, [&](int64_t time_ns, const Sizes&) {
    task.output.Format("{}{}", std::exchange(separator, ", "), time_ns / 1000);
  }));
  task.output.Write("], [");
  separator = "";
  RANKMEM_RETURN_IF_ERROR(ForEachLevel(task, [&](int64_t, const Sizes& sizes) {
    task.output.Format("{}[{}]", std::exchange(separator, ", "), fmt::join(sizes, ", "));
  }));
  task.output.Write("]]\n");
  return absl::OkStatus();
}

}  // namespace rankmem::exporting
