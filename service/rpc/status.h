// gRPC's codes and Abseil's have the same numbers.
#pragma once

#include <absl/status/status.h>
#include <grpcpp/support/status.h>

#include <string>

namespace rankmem::rpc {

inline grpc::Status ToGrpc(const absl::Status& status) {
  // gRPC drops a message that does not fit in its metadata, and one may quote a caller's text.
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageBytes))};
}

inline absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

}  // namespace rankmem::rpc
