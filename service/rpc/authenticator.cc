#include "service/rpc/authenticator.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include "aggregator/model/status_macros.h"

namespace rankmem::rpc {

using transport::Purpose;

absl::StatusOr<Authenticator> Authenticator::Load(const SecurityOptions& options) {
  Authenticator authenticator;
  RANKMEM_ASSIGN_OR_RETURN(const std::string ingest,
                           transport::ReadToken(Purpose::kIngest, options.ingest_token));
  RANKMEM_ASSIGN_OR_RETURN(const std::string query,
                           transport::ReadToken(Purpose::kQuery, options.query_token));
  RANKMEM_ASSIGN_OR_RETURN(const std::string metrics,
                           transport::ReadToken(Purpose::kMetrics, options.metrics_token));
  authenticator.tokens_ = {ingest, query, metrics};
  RANKMEM_ASSIGN_OR_RETURN(authenticator.certificate_, transport::ReadPem(options.certificate));
  RANKMEM_ASSIGN_OR_RETURN(authenticator.key_, transport::ReadPem(options.key));
  RANKMEM_ASSIGN_OR_RETURN(authenticator.client_authority_,
                           transport::ReadPem(options.client_authority));
  authenticator.insecure_ = options.insecure;
  return authenticator;
}

absl::Status Authenticator::CheckExposure(const std::string& address) const {
  const bool has_tokens = wants_token(Purpose::kIngest) && wants_token(Purpose::kQuery);
  if (insecure_ || has_tokens || !client_authority_.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      fmt::format("other hosts can reach {}, so it needs both --ingest-token-file and "
                  "--query-token-file, or --tls-client-ca, or else --insecure",
                  address));
}

absl::Status Authenticator::CheckMetricsExposure(const std::string& address) const {
  if (insecure_ || wants_token(Purpose::kMetrics)) return absl::OkStatus();
  return absl::FailedPreconditionError(fmt::format(
      "other hosts can reach {}, so it needs --metrics-token-file, or else --insecure", address));
}

std::shared_ptr<grpc::ServerCredentials> Authenticator::credentials() const {
  if (certificate_.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      client_authority_.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = client_authority_;
  options.pem_key_cert_pairs.push_back({key_, certificate_});
  return grpc::SslServerCredentials(options);
}

bool Authenticator::Accepts(Purpose purpose, std::string_view token) const {
  const std::string& right = TokenFor(purpose);
  if (right.empty()) return true;
  size_t differences = right.size() ^ token.size();
  for (size_t i = 0; i < token.size(); ++i) {
    differences |= static_cast<size_t>(static_cast<uint8_t>(token[i])) ^
                   static_cast<uint8_t>(right[i % right.size()]);
  }
  return differences == 0;
}

grpc::Status Authenticator::Admit(Purpose purpose, const grpc::ServerContextBase& context) const {
  constexpr std::string_view kScheme = "Bearer ";
  std::string_view token;
  if (const auto header = context.client_metadata().find("authorization");
      header != context.client_metadata().end()) {
    const std::string_view value(header->second.data(), header->second.size());
    if (value.starts_with(kScheme)) token = value.substr(kScheme.size());
  }
  if (Accepts(purpose, token)) return grpc::Status::OK;
  return {grpc::UNAUTHENTICATED,
          fmt::format("the {0} token is {1}; set RANKMEM_{2}_TOKEN or RANKMEM_{2}_TOKEN_FILE",
                      absl::AsciiStrToLower(transport::NameOf(purpose)),
                      token.empty() ? "missing" : "wrong", transport::NameOf(purpose))};
}

}  // namespace rankmem::rpc
