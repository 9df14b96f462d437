// These functions read access tokens and TLS certificates from files and environment variables, for
// clients and for the server. They keep no state and are thread-safe. None of them puts a secret
// into an error message.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

namespace rankmem::transport {

// A Purpose is what a token allows. Deleting a run counts as ingest.
enum class Purpose : uint8_t { kIngest, kQuery, kMetrics };

// Returns `INGEST`, `QUERY` or `METRICS`.
const char* NameOf(Purpose purpose);

// Returns the token from the first of these that is set: `file`, RANKMEM_<PURPOSE>_TOKEN, and the
// file that RANKMEM_<PURPOSE>_TOKEN_FILE names. The token is empty if none is set.
absl::StatusOr<std::string> ReadToken(Purpose purpose, const std::string& file = "");

// Returns the contents of a PEM file, or the empty string if `file` is empty.
absl::StatusOr<std::string> ReadPem(const std::string& file);

struct ClientSecurity {
  // Reads the token's variables, RANKMEM_TLS_CA, RANKMEM_TLS_CERT, RANKMEM_TLS_KEY and RANKMEM_TLS.
  static absl::StatusOr<ClientSecurity> FromEnvironment(Purpose purpose);

  std::string token{};
  bool tls = false;
  std::string authority{};  // empty to trust the system's certificate authorities
  std::string certificate{};
  std::string key{};
};

}  // namespace rankmem::transport
