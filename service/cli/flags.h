// The kinds of flag that commands share, with their checks.
#pragma once

#include <fmt/format.h>

#include <CLI/CLI.hpp>
#include <functional>
#include <string>

#include "aggregator/diagnose/thresholds.h"
#include "client/simulator/job/settings.h"
#include "service/cli/quantities.h"
#include "service/cli/simulation.h"
#include "service/rpc/address.h"

namespace rankmem::cli {

// A check returns the empty string for a sound value.
template <typename Value>
std::function<std::string(const std::string&)> CheckBy(
    absl::StatusOr<Value> (*parse)(const std::string&)) {
  return [parse](const std::string& text) { return std::string(parse(text).status().message()); };
}

// NOLINTNEXTLINE(modernize-use-string-view): CLI11 wants this signature
inline std::string CheckNotEmpty(const std::string& text) {
  if (text.empty()) return "must not be empty";
  return {};
}

// CLI11 by itself would read 010 as eight, and -1 as a huge number.
inline std::string CheckWholeNumber(std::string& text) {
  if (text.empty() || text.size() > 18 ||
      text.find_first_not_of("0123456789") != std::string::npos) {
    return fmt::format("'{}' is not a whole number from 0 on", text);
  }
  text = std::to_string(std::stoull(text));
  return "";
}

template <typename Number>
CLI::Option* AddNumber(CLI::App& command, const std::string& flag, Number& value,
                       const std::string& help) {
  return command.add_option(flag, value, help)
      ->type_name("N")
      ->transform(CLI::Validator(CheckWholeNumber, ""));
}

inline CLI::Option* AddAddress(CLI::App& command, const std::string& flag, std::string& value,
                               const std::string& help) {
  return command.add_option(flag, value, help)
      ->type_name("HOST:PORT")
      ->check(CheckBy(rpc::ParseAddress));
}

inline CLI::Option* AddDataDirectory(CLI::App& command, std::string& value) {
  return command
      .add_option("--data-dir", value,
                  "Where runs are stored; by default RANKMEM_DATA_DIR, else ~/.local/share/rankmem")
      ->type_name("DIR")
      ->check(CheckNotEmpty);
}

inline void AddThresholds(CLI::App& command, std::vector<std::string>& settings) {
  command
      .add_option("--threshold", settings,
                  "What it takes to report a finding, such as leak=0.05; or RANKMEM_THRESHOLDS")
      ->type_name("NAME=NUMBER")
      ->allow_extra_args(false)
      ->check([](const std::string& setting) {
        return std::string(diagnose::ParseThresholds({setting}).status().message());
      });
}

inline void AddSimulation(CLI::App& command, SimulationOptions& options) {
  CLI::Option* count = AddNumber(command, "--simulate-gpus", options.gpus,
                                 "Run on this many simulated GPUs, which compute nothing")
                           ->check(CLI::Range(1, simulator::kMaxGpus).description(""));
  options.model = simulator::kDefaultGpuModel;
  command.add_option("--gpu", options.model, "The model to simulate: " + GpuModelNames())
      ->type_name("NAME")
      ->capture_default_str()
      ->check(CheckBy(ParseGpuModel))
      ->needs(count);
  command
      .add_option("--gpu-memory", options.memory,
                  "The capacity of each simulated GPU, such as 24GiB; by default the model's")
      ->type_name("SIZE")
      ->check(CheckBy(ParseBytes))
      ->needs(count);
  command
      .add_flag(
          "--allow-writes", options.allow_writes,
          "Let a simulated job write checkpoints and upload, although its weights are garbage")
      ->needs(count);
}

inline CLI::Option* AddPath(CLI::App& command, const std::string& flag, std::string& value,
                            const std::string& help) {
  return command.add_option(flag, value, help)->type_name("FILE")->check(CheckNotEmpty);
}

}  // namespace rankmem::cli
