#include "service/cli/launch/child.h"

#include <absl/time/clock.h>
#include <fcntl.h>
#include <spawn.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <optional>
#include <utility>

#include "client/transport/quoting.h"
#include "service/cli/launch/process.h"

namespace rankmem::cli {
namespace {

sigset_t RequestsToStop() { return SignalSet({SIGHUP, SIGINT, SIGQUIT, SIGTERM}); }

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Starts `command` with the signals in `blocked` blocked, and those in `reset` at their default
// action. Returns 0, or the error number.
int Spawn(pid_t& pid, std::vector<std::string> command, char* const* environment,
          const sigset_t& blocked, const sigset_t& reset,
          const posix_spawn_file_actions_t* files = nullptr) {
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &blocked);
  posix_spawnattr_setsigdefault(&attributes, &reset);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  const int error = posix_spawnp(&pid, command[0].c_str(), files, &attributes,
                                 PointersTo(command).data(), environment);
  posix_spawnattr_destroy(&attributes);
  if (error != 0) pid = 0;
  return error;
}

// Finds out whether a signal was sent to the whole process group, in which case the command has had
// it already, or to this process alone. It keeps an idle `cat` in the group, which only a signal to
// the group kills.
class GroupSignalDetector {
 public:
  GroupSignalDetector() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
    // SIGQUIT is blocked, because it would leave a core file.
    Spawn(pid_, {"cat"}, environ, SignalSet({SIGQUIT}), SignalSet({}), &files);
    posix_spawn_file_actions_destroy(&files);
    close(ends[0]);
    input_ = ends[1];
  }

  GroupSignalDetector(const GroupSignalDetector&) = delete;
  GroupSignalDetector& operator=(const GroupSignalDetector&) = delete;
  ~GroupSignalDetector() { Finish(); }

  // Ends the idle process. Returns the signal that had killed it before, or 0.
  int Finish() {
    if (input_ >= 0) close(std::exchange(input_, -1));
    int status = 0;
    if (pid_ > 0) waitpid(std::exchange(pid_, 0), &status, 0);
    return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
  }

 private:
  pid_t pid_ = 0;
  int input_ = -1;
};

}  // namespace

Child::Child()
    : awaited_(SignalSet({SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2})) {
  pthread_sigmask(SIG_BLOCK, &awaited_, &original_mask_);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the exit status is lost
  ignored_broken_pipes_ = std::signal(SIGPIPE, SIG_IGN) == SIG_IGN;
}

int Child::Run(const std::vector<std::string>& command,
               const std::map<std::string, std::string>& variables,
               absl::FunctionRef<void()> while_waiting) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry; ++entry) {
    if (!variables.contains({*entry, std::strcspn(*entry, "=")})) environment.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables)
    environment.push_back(fmt::format("{}={}", name, value));

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  if (redirects_output_) posix_spawn_file_actions_adddup2(&files, STDERR_FILENO, STDOUT_FILENO);
  const int error = Spawn(pid_, command, PointersTo(environment).data(), original_mask_,
                          ignored_broken_pipes_ ? SignalSet({}) : SignalSet({SIGPIPE}), &files);
  posix_spawn_file_actions_destroy(&files);
  if (error == 0) return Wait(while_waiting);
  spdlog::error("cannot run '{}': {}", transport::Printable(command[0]), std::strerror(error));
  return error == ENOENT ? 127 : 126;
}

bool Child::TakeRequestToStop() {
  const sigset_t requests = RequestsToStop();
  constexpr timespec kNoWait{};
  return sigtimedwait(&requests, nullptr, &kNoWait) > 0;
}

int Child::Wait(absl::FunctionRef<void()> while_waiting) {
  constexpr timespec kInterval{.tv_sec = 0, .tv_nsec = 200'000'000};
  std::optional<GroupSignalDetector> detector(std::in_place);
  const sigset_t requests = RequestsToStop();
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    const int number = sigtimedwait(&awaited_, &signal, &kInterval);
    terminated_ |= number == SIGTERM;
    interrupted_ |= number > 0 && sigismember(&requests, number) == 1;
    if (number > 0 && number != SIGCHLD) {
      absl::SleepFor(absl::Milliseconds(20));  // a scheduler signals a job's processes one by one
      const bool sent_to_group = detector->Finish() == number || signal.si_code == SI_KERNEL;
      detector.emplace();
      if (!sent_to_group) kill(pid_, number);
    }
    while_waiting();
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace rankmem::cli
