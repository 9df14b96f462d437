// Tokens and certificates, as both ends read them. No function here puts a secret into a message.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <string>

namespace rankmem::transport {

// What a token allows. Deleting a run counts as ingest.
enum class Purpose : uint8_t { kIngest, kQuery, kMetrics };

// `INGEST`, `QUERY` or `METRICS`.
const char* NameOf(Purpose purpose);

// The token in `file`; without that, RANKMEM_<PURPOSE>_TOKEN, else the file that
// RANKMEM_<PURPOSE>_TOKEN_FILE names. Empty if none is set.
absl::StatusOr<std::string> ReadToken(Purpose purpose, const std::string& file = "");

// Empty if `file` is.
absl::StatusOr<std::string> ReadPem(const std::string& file);

struct ClientSecurity {
  // From the token's variables, RANKMEM_TLS_CA, RANKMEM_TLS_CERT, RANKMEM_TLS_KEY and RANKMEM_TLS.
  static absl::StatusOr<ClientSecurity> FromEnvironment(Purpose purpose);

  std::string token{};
  bool tls = false;
  std::string authority{};  // empty for the system's
  std::string certificate{};
  std::string key{};
};

}  // namespace rankmem::transport
