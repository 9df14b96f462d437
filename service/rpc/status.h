// These functions convert between absl::Status, which rankmem's code uses, and grpc::Status, which
// travels between a command and an aggregator. They keep no state, so any thread may call them.
#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/support/status.h>

#include <string>

namespace rankmem::rpc {

grpc::Status ToGrpc(const absl::Status& status);

// Ends a handler: moves the answer into `response`, or returns its error.
template <typename Response>
grpc::Status Reply(absl::StatusOr<Response> answer, Response& response) {
  if (!answer.ok()) return ToGrpc(answer.status());
  response = *std::move(answer);
  return grpc::Status::OK;
}

// Puts a failed call to the aggregator at `address` into words, with the remedy.
absl::Status ExplainFailure(const std::string& address, const grpc::Status& status);

}  // namespace rankmem::rpc
