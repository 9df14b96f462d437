// Authenticator holds an aggregator's tokens and TLS certificates, and decides which callers are
// let in. A default-constructed one lets in everybody.
//
// The Server owns it. It never changes after Load, so the threads of gRPC and of the metrics
// endpoint use it without a lock.
#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server_context.h>

#include <array>
#include <memory>
#include <string>
#include <string_view>

#include "client/transport/security.h"
#include "service/rpc/security_options.h"

namespace rankmem::rpc {

class Authenticator {
 public:
  // Reads the files and the tokens' variables.
  static absl::StatusOr<Authenticator> Load(const SecurityOptions& options);

  // Fails if a stranger could use the gRPC services, or the metrics, at an address beyond loopback.
  absl::Status CheckExposure(const std::string& address) const;
  absl::Status CheckMetricsExposure(const std::string& address) const;

  std::shared_ptr<grpc::ServerCredentials> credentials() const;
  bool wants_token(transport::Purpose purpose) const { return !TokenFor(purpose).empty(); }
  // Takes equally long wherever `token` is wrong.
  bool Accepts(transport::Purpose purpose, std::string_view token) const;
  grpc::Status Admit(transport::Purpose purpose, const grpc::ServerContextBase& context) const;

 private:
  const std::string& TokenFor(transport::Purpose purpose) const {
    return tokens_[static_cast<size_t>(purpose)];
  }

  std::array<std::string, 3> tokens_;
  std::string certificate_;
  std::string key_;
  std::string client_authority_;
  bool insecure_ = false;
};

}  // namespace rankmem::rpc
