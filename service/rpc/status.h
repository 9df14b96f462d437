#pragma once

#include <absl/status/status.h>
#include <grpcpp/support/status.h>

#include <string>

namespace rankmem::rpc {

grpc::Status ToGrpc(const absl::Status& status);

// Puts a failed call to the aggregator at `address` into words, with the remedy.
absl::Status ExplainFailure(const std::string& address, const grpc::Status& status);

}  // namespace rankmem::rpc
