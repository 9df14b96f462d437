#pragma once

#include <absl/functional/function_ref.h>

#include <csignal>
#include <map>
#include <string>
#include <vector>

namespace rankmem::cli {

// The user's command, run so that it cannot tell that it has a wrapper. Make it before any thread:
// it blocks the signals that are to be passed on.
class Child {
 public:
  Child();

  // Runs `command` with `variables` added to the environment, and calls `meanwhile` a few times a
  // second until it ends. Returns the status that a shell would: 128 plus the number of a fatal
  // signal, and 126 or 127, after a message, for a command that cannot be run.
  int Run(const std::vector<std::string>& command,
          const std::map<std::string, std::string>& variables, absl::FunctionRef<void()> meanwhile);

  // For a program that goes on after the command.
  void ReleaseSignals() const { pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr); }

  // After the command: whether a signal has asked this process to end, since the last call.
  static bool TakeRequestToStop();

  bool started() const { return pid_ > 0; }
  // Whether SIGTERM came while the command ran. A scheduler follows that with SIGKILL.
  bool terminated() const { return terminated_; }

 private:
  int Wait(absl::FunctionRef<void()> meanwhile);

  sigset_t awaited_{};
  sigset_t original_mask_{};
  bool ignored_broken_pipes_ = false;
  bool terminated_ = false;
  pid_t pid_ = 0;
};

}  // namespace rankmem::cli
