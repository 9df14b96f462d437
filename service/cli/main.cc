// The command line: every command and flag, and nothing of what they do.

#include <absl/synchronization/mutex.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <cstdlib>
#include <functional>

#include "client/relay/relay.h"
#include "client/transport/quoting.h"
#include "proto/wire/protocol.h"
#include "service/cli/commands.h"
#include "service/cli/flags.h"
#include "service/cli/quantities.h"

namespace rankmem::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

constexpr const char* kInsecureHelp = "Let strangers use an address beyond loopback";

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", "rankmem " RANKMEM_VERSION);
    app_.require_subcommand(0, 1);
    app_.footer(
        "To begin:\n  rankmem run --run demo -- torchrun --nproc-per-node 2 train.py\n  rankmem "
        "compare demo");
    AddRun();
    AddServe();
    AddLists();
    AddCompare();
    AddDiagnose();
    AddReport();
    AddTop();
    AddPeak();
    AddUsage();
    AddTimeline();
    AddTree();
    AddTrace();
    AddDiff();
    AddImport();
    AddExport();
    AddDelete();
    AddReplay();
    AddDoctor();
    AddRelay();
  }

  int Execute(int argc, char** argv) {
    try {
      app_.parse(argc, argv);
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      const auto commands = app_.get_subcommands();
      spdlog::error("{}; see `rankmem {}--help`", transport::Printable(error.what()),
                    commands.empty() ? "" : commands[0]->get_name() + " ");
      return kWrongUsage;
    }
    if (!action_) {
      std::cerr << app_.help();
      return kWrongUsage;
    }
    const absl::StatusOr<int> status = action_();
    if (status.ok()) return *status;
    spdlog::error("{}", transport::Printable(std::string(status.status().message())));
    return kFailure;
  }

 private:
  using Action = std::function<absl::StatusOr<int>()>;

  CLI::App& AddCommand(const std::string& name, const std::string& help, const Action& action) {
    return *app_.add_subcommand(name, help)->callback([this, action] { action_ = action; });
  }

  static Action Plain(const std::function<absl::Status()>& command) {
    return [command]() -> absl::StatusOr<int> {
      if (absl::Status status = command(); !status.ok()) return status;
      return 0;
    };
  }

  CLI::App& AddQuery(const std::string& name, const std::string& help,
                     const std::function<absl::Status()>& run) {
    CLI::App& command = AddCommand(name, help, Plain(run));
    AddAddress(command, "--aggregator", query_.source.aggregator, "Use this aggregator")
        ->excludes(AddDataDirectory(command, query_.source.data_directory));
    command.add_flag("--json", query_.json, "Print the gRPC response as JSON");
    return command;
  }

  CLI::App& AddRunQuery(const std::string& name, const std::string& help,
                        const std::function<absl::Status()>& run) {
    CLI::App& command = AddQuery(name, help, run);
    command.add_option("RUN", query_.run, "The run's name")->required()->type_name("");
    AddNumber(command, "--attempt", query_.attempt,
              "Which start of the run; by default the latest");
    command.add_option("--device", query_.device, "cpu, cuda or cuda:N")->type_name("DEVICE");
    return command;
  }

  void AddRun() {
    CLI::App& command = AddCommand("run", "Run a training command and record its ranks",
                                   [this] { return Run(run_); });
    command
        .add_option("--run", run_.run,
                    "The run's name; by default the scheduler's job id, or the script's name")
        ->type_name("NAME")
        ->check(CheckNotEmpty);
    CLI::Option* remote = AddAddress(command, "--aggregator", run_.source.aggregator,
                                     "Send to this aggregator rather than start one");
    CLI::Option* files = AddPath(command, "--record", run_.record_directory,
                                 "Only write recordings, for `rankmem import`")
                             ->type_name("DIR")
                             ->excludes(remote);
    for (CLI::Option* own :
         {AddDataDirectory(command, run_.source.data_directory),
          AddAddress(command, "--listen", run_.listen, "Take queries here while the command runs"),
          AddAddress(command, "--metrics-listen", run_.metrics_listen,
                     "Serve metrics here while it runs"),
          command.add_flag("--insecure", run_.insecure, kInsecureHelp)}) {
      own->excludes(remote)->excludes(files);
    }
    AddSimulation(command, run_.simulation);
    command.add_option("COMMAND", run_.command, "The command, after --")->required()->type_name("");
    command.positionals_at_end();
    command.footer("The exit status is the command's.");
  }

  void AddServe() {
    CLI::App& command = AddCommand("serve", "Run an aggregator, with metrics for Prometheus",
                                   Plain([this] { return Serve(serve_); }));
    AddAddress(command, "--listen", serve_.listen, "For ranks and queries")->capture_default_str();
    AddAddress(command, "--metrics-listen", serve_.metrics_listen, "For Prometheus")
        ->capture_default_str();
    AddDataDirectory(command, serve_.data_directory);
    command
        .add_option("--max-size", serve_.max_size,
                    "History is thinned out beyond this; by default 10GiB")
        ->type_name("SIZE")
        ->check(CheckBy(ParseBytes));
    command
        .add_option("--max-age", serve_.max_age,
                    "Attempts that have been silent for longer are deleted; by default 90d")
        ->type_name("TIME")
        ->check(CheckBy(ParseAge));

    AddNumber(command, "--metrics-ranks", serve_.metrics_ranks,
              "Only so many of a run's fullest ranks have series of their own; by default 128");
    AddThresholds(command, serve_.thresholds);
    rpc::SecurityOptions& security = serve_.security;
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
    command.add_flag("--insecure", security.insecure, kInsecureHelp);
  }

  void AddLists() {
    AddQuery("runs", "List the runs", [this] { return ListRuns(query_); });
    CLI::App& steps = AddRunQuery("steps", "List a run's steps, with their peaks by category",
                                  [this] { return ListSteps(query_, first_step_); });
    AddNumber(steps, "--rank", query_.rank, "Only this rank's");
    AddNumber(steps, "--step", query_.step, "Only this step")
        ->excludes(AddNumber(steps, "--first-step", first_step_, "Only from this step on"));
  }

  void AddStepChoice(CLI::App& command) {
    AddNumber(command, "--step", query_.step, "By default the one with the highest peak");
  }

  void AddCompare() {
    CLI::App& command =
        AddRunQuery("compare", "Set the ranks side by side, and explain those that stand out",
                    [this] { return Compare(query_, min_excess_ratio_); });
    AddStepChoice(command);
    command
        .add_option("--min-excess-ratio", min_excess_ratio_,
                    "An outlier exceeds the median by this share of it; by default 0.01")
        ->type_name("RATIO");
  }

  void AddDiagnose() {
    CLI::App& command = AddRunQuery("diagnose", "Say what is wrong, and what would lower the peak",
                                    [this] { return Diagnose(query_, thresholds_); });
    command.remove_option(command.get_option("--device"));
    AddThresholds(command, thresholds_);
  }

  void AddReport() {
    CLI::App& command = AddRunQuery("report", "Write one offline HTML page about a run",
                                    [this] { return Report(query_, output_); });
    command.remove_option(command.get_option("--json"));
    AddPath(command, "-o,--output", output_, "Such as report.html; - is standard output")
        ->required();
    AddNumber(command, "--rank", query_.rank,
              "Open at this one; by default the one with the highest peak");
    AddStepChoice(command);
  }

  void AddTop() {
    CLI::App& command = AddQuery("top", "Watch a run's ranks and findings in the terminal",
                                 [this] { return ShowTop(query_, top_options_); });
    command.remove_option(command.get_option("--json"));
    command.add_option("RUN", query_.run, "By default the newest that is live")->type_name("");
    command.add_option("--device", query_.device, "cpu, cuda or cuda:N")->type_name("DEVICE");
    command.add_option("--interval", top_options_.interval_seconds, "Between two looks")
        ->type_name("SECONDS")
        ->capture_default_str()
        ->check(CLI::Range(0.1, 3600.0).description(""));
    command.add_flag("--once", top_options_.once, "Print one look and exit, as into a pipe");
    command.footer("q quits. NO_COLOR turns the bars into letters.");
  }

  void AddDoctor() {
    CLI::App& command =
        AddCommand("doctor", "Check that rankmem can work here, and say how to fix what cannot",
                   [this] { return Doctor(doctor_); });
    AddAddress(command, "--aggregator", doctor_.aggregator,
               "Try this one; by default RANKMEM_AGGREGATOR");
    AddPath(command, "--python", doctor_.python,
            "The job's; by default the one beside rankmem, or python3");
    command.add_flag("--build-probe", doctor_.build_probe,
                     "Compile the probe now, as for an image without a compiler");
  }

  void AddUsage() {
    CLI::App& command = AddRunQuery("usage", "Account for all of a rank's GPU and host memory",
                                    [this] { return Usage(query_); });
    AddNumber(command, "--rank", query_.rank, "By default the one with the highest peak");
    AddStepChoice(command);
  }

  void AddPeak() {
    CLI::App& command = AddRunQuery("peak", "Show what a peak consisted of",
                                    [this] { return Peak(query_, by_, top_); });
    AddNumber(command, "--rank", query_.rank, "By default the one with the highest peak");
    AddStepChoice(command);
    command.add_option("--by", by_, "By default both category and site")
        ->type_name("")
        ->check(CLI::IsMember({"category", "site", "module", "op"}));
    AddNumber(command, "--top", top_, "Rows in the table")->capture_default_str();
  }

  void AddTimeline() {
    CLI::App& command = AddRunQuery("timeline", "Show the memory in use over the course of a step",
                                    [this] { return Timeline(query_, points_); });
    AddNumber(command, "--rank", query_.rank, "By default all ranks together, on one clock");
    AddStepChoice(command);
    AddNumber(command, "--points", points_, "At most this many, each the highest of its stretch");
  }

  void AddTree() {
    CLI::App& command =
        AddRunQuery("tree", "Show a step as nested frames, modules, operators and allocations",
                    [this] { return Tree(query_, tree_); });
    AddNumber(command, "--rank", query_.rank, "By default the one with the highest peak");
    AddStepChoice(command);
    command
        .add_option("--filter", tree_.filter,
                    "Only nodes with this in their name or file, and their kin")
        ->type_name("TEXT");
    AddNumber(command, "--depth", tree_.max_depth, "Only this many levels");
    command.add_flag("--torch-frames", tree_.torch_frames,
                     "Also show the Python frames inside torch");
  }

  void AddTrace() {
    CLI::App& command = AddQuery("trace", "Have a live job record the operators of its next steps",
                                 [this] { return Trace(query_, steps_); });
    command.add_option("RUN", query_.run, "The run's name")->required()->type_name("");
    AddNumber(command, "--steps", steps_, "How many")
        ->capture_default_str()
        ->check(CLI::Range(1, 1000).description(""));
  }

  void AddDiff() {
    CLI::App& command =
        AddQuery("diff", "Show how the peak of one run differs from that of another",
                 [this] { return Diff(query_, diff_, top_); });
    command.add_option("RUN_A", query_.run, "The run to compare with")->required()->type_name("");
    command.add_option("RUN_B", diff_.other_run, "The run that has changed")
        ->required()
        ->type_name("");
    command
        .add_option("--fail-above", diff_.fail_above,
                    "Exit with 1 if the peak has grown by more, such as 5% or 512MiB")
        ->type_name("AMOUNT")
        ->check(CheckBy(Threshold::Parse));
    AddNumber(command, "--attempt", query_.attempt, "Which start of RUN_A; by default the latest");
    AddNumber(command, "--attempt-b", diff_.other_attempt, "Likewise of RUN_B");
    AddNumber(command, "--rank", query_.rank, "By default each run's with the highest peak");
    AddStepChoice(command);
    command.add_option("--device", query_.device, "cpu, cuda or cuda:N")->type_name("DEVICE");
    AddNumber(command, "--top", top_, "Rows in each table")->capture_default_str();
  }

  void AddImport() {
    CLI::App& command = AddQuery(
        "import", "Make a run of recordings, CUDA snapshots, memory timelines or Chrome traces",
        [this] { return Import(query_, paths_); });
    command.add_option("PATH", paths_, "A file, gzipped or not, or a folder with one per rank")
        ->required()
        ->type_name("");
    command.add_option("--run", query_.run, "The run's name")
        ->required()
        ->type_name("NAME")
        ->check(CheckNotEmpty);
  }

  void AddExport() {
    CLI::App& command = AddRunQuery("export", "Write a run in another tool's format",
                                    [this] { return Export(query_, format_, output_); });
    command.remove_option(command.get_option("--json"));
    command
        .add_option("--format", format_,
                    "The first two hold all ranks; the others, the one with the highest peak")
        ->required()
        ->type_name("")
        ->check(CLI::IsMember({"perfetto", "csv", "snapshot", "timeline", "raw"}));
    command.add_option("-o,--output", output_, "Gzipped if it ends in .gz; - is standard output")
        ->required()
        ->type_name("PATH")
        ->check(CheckNotEmpty);
    AddNumber(command, "--rank", query_.rank, "Only this rank");
    AddNumber(command, "--step", query_.step, "Only this step");
  }

  void AddDelete() {
    CLI::App& command = AddQuery("delete", "Delete a run, with all its attempts",
                                 [this] { return Delete(query_); });
    command.add_option("RUN", query_.run, "The run's name")->required()->type_name("");
  }

  void AddReplay() {
    CLI::App& command =
        AddCommand("replay", "Send a recording as many ranks, to size an aggregator",
                   Plain([this] { return ReplayRecording(replay_); }));
    AddPath(command, "RECORDING_DIR", replay_.recording, "From `rankmem run --record`")
        ->required()
        ->type_name("");
    AddAddress(command, "--aggregator", replay_.aggregator, "On loopback")->required();
    command.add_option("--run", replay_.run, "The run's name")
        ->required()
        ->type_name("NAME")
        ->check(CheckNotEmpty);
    AddNumber(command, "--ranks", replay_.ranks, "They take the recorded ones in turn")
        ->required()
        ->check(CLI::Range(1, 65'536).description(""));
    command
        .add_option("--pace", replay_.pace,
                    "Steps a second; by default as fast as they are accepted")
        ->type_name("RATE")
        ->check(CLI::Range(1e-3, 1e6).description(""));
    AddNumber(command, "--steps", replay_.steps, "So many, by repeating the last steady one");
    command
        .add_option("--duration", replay_.duration, "Likewise, for so long after all have joined")
        ->type_name("TIME")
        ->check(CheckBy(ParseAge));
    command.add_option("--timeout", replay_.timeout, "Give up after this")
        ->type_name("TIME")
        ->capture_default_str()
        ->check(CheckBy(ParseAge));
    command.add_flag("--vary", replay_.vary,
                     "Change the sizes by rank and step, so that nothing repeats");
  }

  // What a probe starts. Its flags are not for users.
  void AddRelay() {
    CLI::App& command =
        *AddCommand("relay", "", [this] { return relay::RunRelay(relay_); }).group("");
    command.add_option("--aggregator", relay_.aggregator);
    command.add_option("--run", relay_.hints.run);
    command.add_option("--program", relay_.hints.program);
    command.add_option("--library-path", relay_.library_paths)->allow_extra_args(false);
    command.add_flag("--helper", relay_.hints.helper);
    command.add_flag("--late-start", relay_.late_start);
    for (const auto& [flag, place] :
         {std::pair("--place", &relay_.hints.stated), {"--group", &relay_.hints.group}}) {
      command.add_option_function<std::pair<uint32_t, uint32_t>>(
          flag, [place = place](const auto& numbers) { *place = {numbers.first, numbers.second}; });
    }
  }

  CLI::App app_{"Always-on memory telemetry for distributed PyTorch training.", "rankmem"};
  Action action_;

  RunOptions run_;
  ServeOptions serve_{"", wire::kDefaultAggregator, "127.0.0.1:9460"};
  ReplayOptions replay_;
  relay::RelayOptions relay_;
  Query query_;
  std::optional<double> min_excess_ratio_;
  std::vector<std::string> thresholds_;
  std::string by_;
  size_t top_ = 15;
  std::optional<uint32_t> points_;
  uint64_t first_step_ = 0;
  TopOptions top_options_;
  DoctorOptions doctor_;
  TreeOptions tree_;
  uint32_t steps_ = 1;
  DiffOptions diff_;
  std::vector<std::string> paths_;
  std::string format_;
  std::string output_;
};

}  // namespace
}  // namespace rankmem::cli

int main(int argc, char** argv) try {
  // Debian builds Abseil with a check for deadlocks, which slows every lock in gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  spdlog::set_default_logger(spdlog::stderr_logger_mt("rankmem"));
  spdlog::set_pattern("rankmem: %v");
  spdlog::set_level(spdlog::level::warn);
  return rankmem::cli::CommandLine().Execute(argc, argv);
} catch (const std::exception& error) {
  std::fprintf(stderr, "rankmem: %s\n", error.what());
  return rankmem::cli::kFailure;
}
