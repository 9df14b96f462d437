#pragma once

#include <string>

namespace rankmem::rpc {

// The strings name files. A token without one comes from the environment; see transport::ReadToken.
struct SecurityOptions {
  std::string ingest_token{};
  std::string query_token{};
  std::string metrics_token{};
  std::string certificate{};
  std::string key{};
  std::string client_authority{};  // callers need a certificate that it has signed
  bool insecure = false;           // strangers may use any address
};

}  // namespace rankmem::rpc
