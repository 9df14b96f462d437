#include "service/cli/child.h"

#include <spawn.h>
#include <spdlog/spdlog.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "proto/wire/protocol.h"

namespace rankmem::cli {
namespace {

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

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
  spdlog::error("cannot run '{}': {}", wire::Printable(command[0]), std::strerror(error));
  return error == ENOENT ? 127 : 126;
}

int Child::Wait(absl::FunctionRef<void()> meanwhile) const {
  constexpr timespec kInterval{.tv_sec = 0, .tv_nsec = 200'000'000};
  int status = 0;
  while (waitpid(pid_, &status, WNOHANG) == 0) {
    siginfo_t signal{};
    const int number = sigtimedwait(&awaited_, &signal, &kInterval);
    // What the terminal sends, such as Ctrl-C, has reached the command as well.
    if (number > 0 && number != SIGCHLD && signal.si_code != SI_KERNEL) kill(pid_, number);
    meanwhile();
  }
  return WIFSIGNALED(status) ? 128 + WTERMSIG(status) : WEXITSTATUS(status);
}

}  // namespace rankmem::cli
