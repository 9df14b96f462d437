// SecurityOptions has the flags of `rankmem serve` about tokens and TLS, as plain data. The command
// fills it in, and Authenticator::Load reads the files that it names.
#pragma once

#include <string>

namespace rankmem::rpc {

// Each string is the name of a file. A token without a file is read from the environment.
struct SecurityOptions {
  std::string ingest_token{};
  std::string query_token{};
  std::string metrics_token{};
  std::string certificate{};
  std::string key{};
  std::string client_authority{};  // callers need a certificate that it has signed
  bool insecure = false;           // allows an address beyond loopback without tokens
};

}  // namespace rankmem::rpc
