#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "service/rpc/server.h"

namespace rankmem::cli {

// The aggregator of a data directory, for a command that needs one while it runs. A directory has
// one writer, so this is either the command's own server or that of whoever came first.
class LocalAggregator {
 public:
  // With an address in `options`, only a server of its own will do.
  static absl::StatusOr<LocalAggregator> Open(rpc::ServerOptions options);

  const std::string& address() const { return options_.listen; }

  // Call regularly. If the other process has gone, this takes its place, at the same address.
  void Maintain();

 private:
  LocalAggregator(rpc::ServerOptions options, std::unique_ptr<rpc::Server> server)
      : options_(std::move(options)), server_(std::move(server)) {}

  rpc::ServerOptions options_;
  std::unique_ptr<rpc::Server> server_;  // null while another process serves
};

}  // namespace rankmem::cli
