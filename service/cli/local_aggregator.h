#pragma once

#include <absl/status/statusor.h>

#include <memory>
#include <optional>
#include <string>

#include "client/transport/channel.h"
#include "service/app/server.h"
#include "service/cli/commands.h"

namespace rankmem::cli {

// The aggregator of a data directory, for a command that needs one while it runs. A directory has
// one writer, so this is either the command's own server or that of whoever came first.
class LocalAggregator {
 public:
  // With an address in `options`, only a server of its own will do.
  static absl::StatusOr<LocalAggregator> Open(app::ServerOptions options);

  const std::string& address() const { return options_.listen; }

  // Its own server has no TLS, whatever the environment says.
  bool is_own() const { return server_ != nullptr; }

  // Call regularly. If the other process has gone, this takes its place, at the same address.
  void Maintain();

 private:
  LocalAggregator(app::ServerOptions options, std::unique_ptr<app::Server> server)
      : options_(std::move(options)), server_(std::move(server)) {}

  app::ServerOptions options_;
  std::unique_ptr<app::Server> server_;  // null while another process serves
};

// An empty limit is RANKMEM_MAX_SIZE or RANKMEM_MAX_AGE, else the default.
absl::StatusOr<history::Retention> RetentionFrom(std::string max_size, std::string max_age);

// `address` with the credentials for sending there. `local` is the aggregator at that address, or
// empty.
absl::StatusOr<transport::Target> TargetAt(const std::string& address,
                                           const std::optional<LocalAggregator>& local);

// Where a command that changes the store sends to. For a data directory, it fills `local`.
absl::StatusOr<transport::Target> TargetForWriting(const Source& source,
                                                   std::optional<LocalAggregator>& local);

}  // namespace rankmem::cli
