// Export writes a stored run in another tool's format; docs/files.md lists the formats. The query
// service calls it on one of gRPC's threads. It keeps no state, so several exports can run at once,
// each with its own reader.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <string>
#include <string_view>

#include "aggregator/history/history.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::exporting {

// A Sink receives the file piece by piece, and returns false if it wants no more.
using Sink = std::function<bool(std::string_view)>;

// Writes the file without ever holding more than one step of it. Returns the last piece, which has
// no data, and says what the file holds.
absl::StatusOr<v1::ExportRunResponse> Export(history::Reader& history,
                                             const v1::ExportRunRequest& request, Sink sink);

}  // namespace rankmem::exporting
