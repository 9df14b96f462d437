#include "service/cli/child.h"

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

namespace rankmem::cli {
namespace {

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// Tells a signal to the whole process group, which the command has had already, from one to this
// process alone. It is an idle member of the group, which dies of the former.
class Witness {
 public:
  Witness() {
    std::array<int, 2> ends{};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) return;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, ends[0], STDIN_FILENO);
    sigset_t mask;
    sigemptyset(&mask);
    sigaddset(&mask, SIGQUIT);  // would leave a core file
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &mask);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    std::vector<std::string> words = {"cat"};
    if (posix_spawnp(&pid_, "cat", &files, &attributes, PointersTo(words).data(), environ) != 0)
      pid_ = 0;
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&files);
    close(ends[0]);
    input_ = ends[1];
  }

  Witness(const Witness&) = delete;
  Witness& operator=(const Witness&) = delete;
  ~Witness() { Dismiss(); }

  // Ends it, and returns the signal that it had died of, or 0.
  int Dismiss() {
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

Child::Child() {
  sigemptyset(&awaited_);
  for (const int number : {SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2}) {
    sigaddset(&awaited_, number);
  }
  pthread_sigmask(SIG_BLOCK, &awaited_, &original_mask_);
  std::signal(SIGCHLD, SIG_DFL);  // if it is ignored, the exit status is lost
  ignored_broken_pipes_ = std::signal(SIGPIPE, SIG_IGN) == SIG_IGN;
}

int Child::Run(const std::vector<std::string>& command,
               const std::map<std::string, std::string>& variables,
               absl::FunctionRef<void()> meanwhile) {
  std::vector<std::string> environment;
  for (char** entry = environ; *entry; ++entry) {
    if (!variables.contains({*entry, std::strcspn(*entry, "=")})) environment.emplace_back(*entry);
  }
  for (const auto& [name, value] : variables)
    environment.push_back(fmt::format("{}={}", name, value));

  sigset_t defaults;
  sigemptyset(&defaults);
  if (!ignored_broken_pipes_) sigaddset(&defaults, SIGPIPE);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &original_mask_);
  posix_spawnattr_setsigdefault(&attributes, &defaults);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF);
  std::vector<std::string> words = command;
  const int error = posix_spawnp(&pid_, command[0].c_str(), nullptr, &attributes,
                                 PointersTo(words).data(), PointersTo(environment).data());
  posix_spawnattr_destroy(&attributes);
  if (error == 0) return Wait(meanwhile);

  pid_ = 0;
  spdlog::error("cannot run '{}': {}", transport::Printable(command[0]), std::strerror(error));
  return error == ENOENT ? 127 : 126;
}

bool Child::TakeRequestToStop() {
  sigset_t requests;
  sigemptyset(&requests);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&requests, number);
  constexpr timespec kNoWait{};
  return sigtimedwait(&requests, nullptr, &kNoWait) > 0;
}

int Child::Wait(absl::FunctionRef<void()> meanwhile) {
  constexpr timespec kInterval{.tv_sec = 0, .tv_nsec = 200'000'000};
  std::optional<Witness> witness(std::in_place);
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    const int number = sigtimedwait(&awaited_, &signal, &kInterval);
    terminated_ |= number == SIGTERM;
    if (number > 0 && number != SIGCHLD) {
      absl::SleepFor(absl::Milliseconds(20));  // a scheduler signals a job's processes one by one
      const bool to_all = witness->Dismiss() == number || signal.si_code == SI_KERNEL;
      witness.emplace();
      if (!to_all) kill(pid_, number);
    }
    meanwhile();
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace rankmem::cli
