// The commands, one to a file. main.cc reads their arguments, and turns an error into one line and
// the exit status 1.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "service/rpc/security_options.h"

namespace rankmem::cli {

// An aggregator, or a data directory; with neither, the default data directory.
struct Source {
  std::string aggregator;
  std::string data_directory;
};

// What the commands that read have in common. Each takes some of these.
struct Query {
  Source source;
  bool json = false;
  std::string run;
  std::optional<uint32_t> attempt;
  std::optional<uint32_t> rank;
  std::optional<uint64_t> step;
  std::string device;
};

struct ServeOptions {
  std::string data_directory;
  std::string listen;
  std::string metrics_listen;
  rpc::SecurityOptions security{};
  std::string max_size{};
  std::string max_age{};
  std::vector<std::string> thresholds{};
  std::optional<size_t> metrics_ranks{};
};

struct SimulationOptions {
  int gpus = 0;  // none are simulated
  std::string model;
  std::string memory;  // a size, or empty for the model's own
  bool allow_writes = false;
};

struct RunOptions {
  Source source;
  std::string run;
  std::string listen;
  std::string metrics_listen;
  bool insecure = false;
  std::string record_directory;
  SimulationOptions simulation;
  std::vector<std::string> command;
};

struct TreeOptions {
  std::string filter;
  bool torch_frames = false;
  std::optional<uint32_t> max_depth;
};

struct DiffOptions {
  std::string other_run;
  std::optional<uint32_t> other_attempt;
  std::string fail_above;  // a Threshold, or empty
};

struct ReplayOptions {
  std::string recording;
  std::string aggregator;
  std::string run;
  uint32_t ranks = 1;
  double pace = 0;  // steps a second
  std::optional<uint64_t> steps;
  std::string duration;
  std::string timeout = "1h";
  bool vary = false;
};

struct TopOptions {
  bool once = false;
  double interval_seconds = 1;
};

struct DoctorOptions {
  std::string aggregator;
  std::string python;
  bool build_probe = false;
};

absl::Status Serve(const ServeOptions& options);
// Returns the command's exit status.
absl::StatusOr<int> Run(const RunOptions& options);
// Returns 1 if something keeps rankmem from working.
absl::StatusOr<int> Doctor(const DoctorOptions& options);

absl::Status ListRuns(const Query& query);
absl::Status ListSteps(const Query& query, uint64_t first_step);
absl::Status ShowTop(const Query& query, const TopOptions& options);
absl::Status Report(const Query& query, const std::string& path);
absl::Status Compare(const Query& query, std::optional<double> min_excess_ratio);
// `by` is category, site, module or op. A table has `top` rows at most.
absl::Status Peak(const Query& query, const std::string& by, size_t top);
absl::Status Usage(const Query& query);
// `thresholds` are settings such as `leak=0.05`.
absl::Status Diagnose(const Query& query, const std::vector<std::string>& thresholds);
absl::Status Timeline(const Query& query, std::optional<uint32_t> points);
absl::Status Tree(const Query& query, const TreeOptions& options);
absl::Status Trace(const Query& query, uint32_t steps);
absl::Status Diff(const Query& query, const DiffOptions& options, size_t top);
absl::Status ReplayRecording(const ReplayOptions& options);
absl::Status Delete(const Query& query);
absl::Status Import(const Query& query, const std::vector<std::string>& paths);
absl::Status Export(const Query& query, const std::string& format, const std::string& path);

}  // namespace rankmem::cli
