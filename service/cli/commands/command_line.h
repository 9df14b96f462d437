// CommandLine is the parser that the commands add themselves to. It runs the command that the user
// has chosen, and turns an error into one line on standard error and an exit status.
//
// RunCommandLine owns the only instance, and uses it from the main thread.
#pragma once

#include <absl/status/statusor.h>

#include <CLI/CLI.hpp>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "service/cli/commands/commands.h"

namespace rankmem::cli {

class CommandLine {
 public:
  explicit CommandLine(const std::string& version);

  // Adds a command, and returns its parser and the Flags that the caller binds the options to. If
  // the user chooses the command, `run` gets those Flags. It returns a Status or an exit status.
  template <typename Flags, typename Result>
  std::pair<CLI::App&, Flags&> Add(const std::string& name, const std::string& summary,
                                   Result (*run)(const Flags&)) {
    const auto flags = std::make_shared<Flags>();
    CLI::App& command = *app_.add_subcommand(name, summary);
    command.callback([this, run, flags] { exit_status_ = ExitStatus(run(*flags)); });
    return {command, *flags};
  }

  // Returns the exit status.
  int Execute(int argc, char** argv);

 private:
  static int ExitStatus(const absl::Status& status);
  static int ExitStatus(const absl::StatusOr<int>& status);

  CLI::App app_;
  std::optional<int> exit_status_;  // set once a command has run
};

}  // namespace rankmem::cli
