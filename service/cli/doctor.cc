// Checks where ranks would send. The Python package checks the rest, in the same form.

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/child.h"
#include "service/cli/installation.h"
#include "service/cli/output.h"
#include "service/rpc/ingest_client.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

// An older Python cannot even import the package.
constexpr const char* kChecks = R"(import runpy, sys
if sys.version_info < (3, 11): sys.exit(2)
runpy.run_module("rankmem._doctor", run_name="__main__"))";

// The one that rankmem was called beside, as in a virtual environment; else the one on PATH.
std::string UsualPython() {
  const fs::path beside = fs::path(program_invocation_name).replace_filename("python3");
  return access(beside.c_str(), X_OK) == 0 && beside.has_parent_path() ? beside.string()
                                                                       : "python3";
}

absl::Status Say(const char* verdict, const char* subject, const std::string& text) {
  return Print(fmt::format("{:<6}{:<12}{}\n", verdict, subject, transport::Printable(text)));
}

absl::Status CheckSending(const std::string& address) {
  RANKMEM_ASSIGN_OR_RETURN(const auto security,
                           transport::ClientSecurity::FromEnvironment(transport::Purpose::kIngest));
  return rpc::CheckAccess({address, security});
}

// Returns whether ranks could send.
absl::StatusOr<bool> CheckConnection(const std::string& address) {
  if (address.empty()) {
    RANKMEM_RETURN_IF_ERROR(
        Say("ok", "connection",
            fmt::format("no aggregator is named; `rankmem run` starts its own, in {}",
                        DataDirectory("").string())));
    return true;
  }
  if (const absl::Status sending = CheckSending(address); !sending.ok()) {
    RANKMEM_RETURN_IF_ERROR(Say("FAIL", "connection", std::string(sending.message())));
    return false;
  }
  RANKMEM_RETURN_IF_ERROR(Say("ok", "connection", "ranks can send to " + address));
  const auto runs = rpc::QueryClient(address).Call(&Stub::ListRuns, {});
  RANKMEM_RETURN_IF_ERROR(runs.ok() ? Say("ok", "queries", address + " answers them")
                                    : Say("note", "queries", std::string(runs.status().message())));
  return true;
}

}  // namespace

absl::StatusOr<int> Doctor(const DoctorOptions& options) {
  Child child;
  RANKMEM_ASSIGN_OR_RETURN(const fs::path package, Installed("client/python"));
  const std::string python = options.python.empty() ? UsualPython() : options.python;
  std::vector<std::string> command = {python, "-c", kChecks};
  if (options.build_probe) command.emplace_back("--build-probe");
  const int status = child.Run(command, {{"PYTHONPATH", PythonPathWith(package)}}, [] {});
  if (status > 1)
    RANKMEM_RETURN_IF_ERROR(
        Say("FAIL", "python",
            python + " does not run, or is older than 3.11; name the job's with --python"));
  child.ReleaseSignals();
  RANKMEM_ASSIGN_OR_RETURN(
      const bool connects,
      CheckConnection(options.aggregator.empty() ? transport::Setting("RANKMEM_AGGREGATOR")
                                                 : options.aggregator));
  return status == 0 && connects ? 0 : 1;
}

}  // namespace rankmem::cli
