#include "service/cli/local_aggregator.h"

#include <absl/time/clock.h>

#include "aggregator/store/data_directory.h"

namespace rankmem::cli {

// How long another process may hold the directory without saying where it listens.
constexpr absl::Duration kStartupPatience = absl::Seconds(5);

absl::StatusOr<LocalAggregator> LocalAggregator::Open(rpc::ServerOptions options) {
  const bool may_share = options.listen.empty() && options.metrics_listen.empty();
  if (options.listen.empty()) options.listen = "127.0.0.1:0";
  for (const absl::Time deadline = absl::Now() + kStartupPatience;;
       absl::SleepFor(absl::Milliseconds(50))) {
    absl::StatusOr<std::unique_ptr<rpc::Server>> server = rpc::Server::Start(options);
    if (server.ok()) {
      options.listen = (*server)->address();
      return LocalAggregator(std::move(options), *std::move(server));
    }
    if (!may_share || !absl::IsAlreadyExists(server.status()) || absl::Now() > deadline)
      return server.status();
    if (std::string writer = store::FindWriter(options.data_directory); !writer.empty()) {
      options.listen = std::move(writer);
      return LocalAggregator(std::move(options), nullptr);
    }
  }
}

void LocalAggregator::Maintain() {
  if (server_ || !store::FindWriter(options_.data_directory).empty()) return;
  if (auto server = rpc::Server::Start(options_); server.ok()) server_ = *std::move(server);
}

}  // namespace rankmem::cli
