// `rankmem serve` runs an aggregator until it gets SIGINT or SIGTERM.

#include <malloc.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "proto/wire/protocol.h"
#include "service/app/server.h"
#include "service/cli/commands/flags.h"
#include "service/cli/launch/local_aggregator.h"
#include "service/cli/launch/process.h"
#include "service/cli/render/quantities.h"

namespace rankmem::cli {
namespace {

struct ServeFlags {
  std::string data_directory;
  std::string listen = wire::kDefaultAggregator;
  std::string metrics_listen = "127.0.0.1:9460";
  rpc::SecurityOptions security;
  std::string max_size;
  std::string max_age;
  std::vector<std::string> thresholds;
  std::optional<size_t> metrics_ranks;
};

// Each step takes and frees some megabytes. By default, glibc would fetch those from the kernel
// anew, and tidy up its small blocks before each.
void TuneMalloc() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_MXFAST, 0);
#endif
}

absl::Status Serve(const ServeFlags& flags) {
  // Before any thread starts, so that all inherit the mask and only sigwait sees the signals.
  const sigset_t stop = SignalSet({SIGINT, SIGTERM});
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on files is then an error like a full disk
  AllowManyOpenFiles();
  TuneMalloc();
  spdlog::set_pattern("%Y-%m-%d %T %l: %v");
  spdlog::set_level(spdlog::level::info);

  const std::filesystem::path directory = DataDirectory(flags.data_directory);
  RANKMEM_ASSIGN_OR_RETURN(const auto retention, RetentionFrom(flags.max_size, flags.max_age));
  RANKMEM_ASSIGN_OR_RETURN(const auto thresholds, ThresholdsFrom(flags.thresholds));
  RANKMEM_ASSIGN_OR_RETURN(
      const auto server,
      app::Server::Start({directory, flags.listen, flags.metrics_listen, flags.security, retention,
                          thresholds, flags.metrics_ranks}));
  spdlog::info("storing runs in {}", transport::Printable(directory.string()));
  spdlog::info("serving metrics at http://{}/metrics", server->metrics_address());
  spdlog::info("listening on {}", server->address());
  int number = 0;
  sigwait(&stop, &number);
  spdlog::info("stopping");
  return absl::OkStatus();
}

}  // namespace

void AddServeCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("serve", "Run an aggregator, with metrics for Prometheus", Serve);
  AddAddress(command, "--listen", flags.listen, "For ranks and queries")->capture_default_str();
  AddAddress(command, "--metrics-listen", flags.metrics_listen, "For Prometheus")
      ->capture_default_str();
  AddDataDirectory(command, flags.data_directory);
  AddText(command, "--max-size", "SIZE", flags.max_size,
          "History is thinned out beyond this; by default 10GiB")
      ->check(CheckBy(ParseBytes));
  AddText(command, "--max-age", "TIME", flags.max_age,
          "Attempts that have been silent for longer are deleted; by default 90d")
      ->check(CheckBy(ParseDurationNs));
  AddNumber(command, "--metrics-ranks", flags.metrics_ranks,
            "Only so many of a run's fullest ranks have series of their own; by default 128");
  AddThresholds(command, flags.thresholds);
  rpc::SecurityOptions& security = flags.security;
  AddPath(command, "--ingest-token-file", security.ingest_token,
          "Needed to send, import and delete; or RANKMEM_INGEST_TOKEN");
  AddPath(command, "--query-token-file", security.query_token,
          "Needed to ask; or RANKMEM_QUERY_TOKEN");
  AddPath(command, "--metrics-token-file", security.metrics_token,
          "The password for scrapes; or RANKMEM_METRICS_TOKEN");
  CLI::Option* certificate = AddPath(command, "--tls-cert", security.certificate,
                                     "Serve gRPC over TLS with this certificate");
  certificate->needs(AddPath(command, "--tls-key", security.key, "Its key")->needs(certificate));
  AddPath(command, "--tls-client-ca", security.client_authority,
          "Callers need a certificate that this has signed")
      ->needs(certificate);
  AddInsecure(command, security.insecure);
}

}  // namespace rankmem::cli
