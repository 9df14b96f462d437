// A peak can have millions of tensors, each with its whole stack. These functions read that list
// page by page, so that a command never holds all of it. They run on the main thread.
#pragma once

#include <optional>

#include "service/rpc/query_client.h"

namespace rankmem::cli {

// Returns the peak that `request` chooses. Its `tensors` are the first `top` rows of a TensorRows.
absl::StatusOr<v1::ExplainPeakResponse> ReadTensorRows(rpc::QueryClient& client,
                                                       v1::ExplainPeakRequest request, size_t top);

// Prints the response with its `top` largest tensors, or else with all of them.
absl::Status PrintTensorsAsJson(rpc::QueryClient& client, v1::ExplainPeakRequest request,
                                std::optional<size_t> top);

}  // namespace rankmem::cli
