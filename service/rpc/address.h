// An Address is a host and a port, as the user gives them to --listen or --aggregator. It is plain
// data, and any thread may call the functions here.
#pragma once

#include <absl/status/statusor.h>

#include <string>
#include <string_view>

namespace rankmem::rpc {

struct Address {
  std::string host;  // without the brackets around an IPv6 address
  int port = 0;

  std::string ToString() const;
  // Precondition: the host is numeric.
  bool IsLoopback() const { return host.starts_with("127.") || host == "::1"; }
};

// Reads HOST:PORT or [IPV6]:PORT.
absl::StatusOr<Address> ParseAddress(const std::string& text);

// Returns `text` with a numeric host, if it can be listened on. gRPC and the HTTP server fail
// without a cause, so this tries first. `flag` is the option to name as the remedy.
// An address beyond loopback is not even tried unless `exposure` is OK.
absl::StatusOr<Address> FindListenAddress(const std::string& text, std::string_view flag,
                                          const absl::Status& exposure);

}  // namespace rankmem::rpc
