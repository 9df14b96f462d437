// Child runs the user's command as a child process. The command keeps its standard streams and gets
// each signal exactly once, so it behaves as if it had been started without rankmem.
//
// Each command that starts a program owns one, and uses it from the main thread. It blocks the
// signals that it passes on, so it must be constructed before any other thread starts.
#pragma once

#include <absl/functional/function_ref.h>

#include <csignal>
#include <map>
#include <string>
#include <vector>

namespace rankmem::cli {

class Child {
 public:
  Child();

  // Runs `command` with `variables` added to the environment, and calls `while_waiting` a few times
  // a second until it ends. Returns the status that a shell would: 128 plus the number of a fatal
  // signal, and 126 or 127, after a message, for a command that cannot be run.
  int Run(const std::vector<std::string>& command,
          const std::map<std::string, std::string>& variables,
          absl::FunctionRef<void()> while_waiting);

  // Sends the standard output of the commands that are run from now on to standard error.
  void RedirectOutput() { redirects_output_ = true; }

  // Sends a signal to the running command. Call it only from `while_waiting`.
  void Signal(int number) const { kill(pid_, number); }

  // Unblocks the signals again, for a program that has more to do after the command has ended.
  void ReleaseSignals() const { pthread_sigmask(SIG_SETMASK, &original_mask_, nullptr); }

  // Returns whether a signal has asked this process to end since the last call. Call it only after
  // the command has ended.
  static bool TakeRequestToStop();

  bool started() const { return pid_ > 0; }
  // Returns whether SIGTERM came while the command ran. A scheduler follows that with SIGKILL.
  bool terminated() const { return terminated_; }
  // Returns whether any signal that asks a process to end came while a command ran.
  bool interrupted() const { return interrupted_; }

 private:
  int Wait(absl::FunctionRef<void()> while_waiting);

  sigset_t awaited_{};
  sigset_t original_mask_{};
  bool ignored_broken_pipes_ = false;
  bool redirects_output_ = false;
  bool interrupted_ = false;
  bool terminated_ = false;
  pid_t pid_ = 0;
};

}  // namespace rankmem::cli
