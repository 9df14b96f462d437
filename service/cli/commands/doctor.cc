// `rankmem doctor` checks whether rankmem can work on this machine. This file checks the connection
// to the aggregator. The Python package checks the rest, and prints lines of the same form.

#include <fmt/format.h>
#include <unistd.h>

#include <cerrno>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/launch/child.h"
#include "service/cli/launch/installation.h"
#include "service/cli/render/output.h"
#include "service/rpc/ingest_client.h"

namespace rankmem::cli {
namespace {

namespace fs = std::filesystem;

struct DoctorFlags {
  std::string aggregator;
  std::string python;
  bool build_probe = false;
};

// An older Python cannot even import the package.
constexpr const char* kChecks = R"(import runpy, sys
if sys.version_info < (3, 11): sys.exit(2)
runpy.run_module("rankmem._doctor", run_name="__main__"))";

// Returns the Python in rankmem's own folder, as in a virtual environment, or else that on PATH.
std::string DefaultPython() {
  const fs::path beside = fs::path(program_invocation_name).replace_filename("python3");
  return access(beside.c_str(), X_OK) == 0 && beside.has_parent_path() ? beside.string()
                                                                       : "python3";
}

absl::Status PrintCheck(const char* verdict, const char* subject, const std::string& text) {
  return Print(fmt::format("{:<6}{:<12}{}\n", verdict, subject, transport::Printable(text)));
}

absl::Status CheckSending(const std::string& address) {
  RANKMEM_ASSIGN_OR_RETURN(const transport::Target target, TargetAt(address));
  return rpc::CheckAccess(target);
}

// Returns whether ranks could send.
absl::StatusOr<bool> CheckConnection(const std::string& address) {
  if (address.empty()) {
    RANKMEM_RETURN_IF_ERROR(
        PrintCheck("ok", "connection",
                   fmt::format("no aggregator is set, so `rankmem run` will store runs in {}",
                               DataDirectory("").string())));
    return true;
  }
  if (const absl::Status sending = CheckSending(address); !sending.ok()) {
    RANKMEM_RETURN_IF_ERROR(PrintCheck("FAIL", "connection", std::string(sending.message())));
    return false;
  }
  RANKMEM_RETURN_IF_ERROR(PrintCheck("ok", "connection", "ranks can send to " + address));
  const auto runs = rpc::QueryClient(address).Call(&Stub::ListRuns, {});
  RANKMEM_RETURN_IF_ERROR(
      runs.ok() ? PrintCheck("ok", "queries", address + " answers queries")
                : PrintCheck("note", "queries", std::string(runs.status().message())));
  return true;
}

absl::StatusOr<int> Doctor(const DoctorFlags& flags) {
  Child child;
  RANKMEM_ASSIGN_OR_RETURN(const fs::path package, Installed("client/python"));
  const std::string python = flags.python.empty() ? DefaultPython() : flags.python;
  std::vector<std::string> command = {python, "-c", kChecks};
  if (flags.build_probe) command.emplace_back("--build-probe");
  const int status = child.Run(command, {{"PYTHONPATH", PythonPathWith(package)}}, [] {});
  if (status > 1)
    RANKMEM_RETURN_IF_ERROR(PrintCheck("FAIL", "python",
                                       python + " does not run, or is older than 3.11; pass the "
                                                "Python that you train with as --python"));
  child.ReleaseSignals();
  RANKMEM_ASSIGN_OR_RETURN(
      const bool connects,
      CheckConnection(flags.aggregator.empty() ? transport::Setting("RANKMEM_AGGREGATOR")
                                               : flags.aggregator));
  return status == 0 && connects ? 0 : 1;
}

}  // namespace

void AddDoctorCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("doctor", "Check that rankmem works on this machine, and suggest fixes.", Doctor);
  AddAddress(command, "--aggregator", flags.aggregator,
             "Also check the connection to the aggregator (`rankmem serve`) at this address "
             "(default: $RANKMEM_AGGREGATOR).");
  AddPath(command, "--python", flags.python,
          "Check this Python, which should be the one that you train with (default: the python3 "
          "next to the rankmem executable, as in a virtual environment's bin directory, or else "
          "the one on PATH).");
  command.add_flag(
      "--build-probe", flags.build_probe,
      "Compile the probe, the extension that records allocations inside PyTorch, now instead of at "
      "the first run. Use this when you build a container image that will have no compiler.");
  SetDetails(command, "Each check prints one line. The exit status is 1 if any of them fails.",
             {"rankmem doctor --python .venv/bin/python"});
}

}  // namespace rankmem::cli
