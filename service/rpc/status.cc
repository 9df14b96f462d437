#include "service/rpc/status.h"

#include <fmt/format.h>

namespace rankmem::rpc {

// gRPC's codes and Abseil's have the same numbers.

grpc::Status ToGrpc(const absl::Status& status) {
  // gRPC drops a message that does not fit in its metadata, and one may quote a caller's text.
  constexpr size_t kMaxMessageBytes = 2000;
  return {static_cast<grpc::StatusCode>(status.code()),
          std::string(status.message().substr(0, kMaxMessageBytes))};
}

absl::Status ExplainFailure(const std::string& address, const grpc::Status& status) {
  const std::string& detail = status.error_message();
  switch (status.error_code()) {
    case grpc::UNAVAILABLE:
    case grpc::DEADLINE_EXCEEDED: {
      // The end of gRPC's message is the system's own word, such as "Connection refused".
      const size_t last = detail.rfind(": ");
      return absl::UnavailableError(
          fmt::format("no aggregator answers at {} ({}); start one with `rankmem serve`, or check "
                      "RANKMEM_TLS_CA if it has TLS",
                      address, last == std::string::npos ? detail : detail.substr(last + 2)));
    }
    case grpc::UNIMPLEMENTED:
      return absl::UnimplementedError(fmt::format(
          "{} does not know this call; check the address, or upgrade that aggregator", address));
    default:
      return {static_cast<absl::StatusCode>(status.error_code()), detail};
  }
}

}  // namespace rankmem::rpc
