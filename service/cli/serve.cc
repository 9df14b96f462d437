#include <malloc.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/app/server.h"
#include "service/cli/local_aggregator.h"
#include "service/cli/open_files.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"

namespace rankmem::cli {
namespace {

// Each step takes and frees some megabytes. By default, glibc would fetch those from the kernel
// anew, and tidy up its small blocks before each.
void TuneMalloc() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_MXFAST, 0);
#endif
}

}  // namespace

absl::Status Serve(const ServeOptions& options) {
  // Before any thread starts, so that all inherit the mask and only sigwait sees the signals.
  sigset_t stop;
  sigemptyset(&stop);
  sigaddset(&stop, SIGINT);
  sigaddset(&stop, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &stop, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);  // a limit on files is then an error like a full disk
  AllowManyOpenFiles();
  TuneMalloc();
  spdlog::set_pattern("%Y-%m-%d %T %l: %v");
  spdlog::set_level(spdlog::level::info);

  const std::filesystem::path directory = DataDirectory(options.data_directory);
  RANKMEM_ASSIGN_OR_RETURN(const auto retention, RetentionFrom(options.max_size, options.max_age));
  RANKMEM_ASSIGN_OR_RETURN(const auto thresholds, ThresholdsFrom(options.thresholds));
  RANKMEM_ASSIGN_OR_RETURN(
      const auto server,
      app::Server::Start({directory, options.listen, options.metrics_listen, options.security,
                          retention, thresholds, options.metrics_ranks}));
  spdlog::info("storing runs in {}", transport::Printable(directory.string()));
  spdlog::info("serving metrics at http://{}/metrics", server->metrics_address());
  spdlog::info("listening on {}", server->address());
  int number = 0;
  sigwait(&stop, &number);
  spdlog::info("stopping");
  return absl::OkStatus();
}

}  // namespace rankmem::cli
