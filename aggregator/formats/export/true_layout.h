// The history has addresses only where the allocator's layout was recorded. FindTrueLayout finds
// the layout that an exported snapshot can end with, so that PyTorch's viewer shows real segments.
// It keeps no state, and runs on the export's thread.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <optional>

#include "aggregator/formats/export/changes.h"
#include "aggregator/model/layout.h"

namespace rankmem::exporting {

struct TrueLayout {
  Moment moment;
  PlacedLayout layout;
  v1::FailedAllocation failure{};  // if that is the layout's reason
  SiteId failed_site = 0;
  // The addresses of the allocations that lie in the layout's segments, by Change::id.
  absl::flat_hash_map<uint64_t, uint64_t> addresses{};
};

// Returns the layout of the task's one step or, if it has all steps, one after which the rank has
// not trained on. Precondition: the task names one rank and one device.
absl::StatusOr<std::optional<TrueLayout>> FindTrueLayout(const ExportTask& task);

}  // namespace rankmem::exporting
