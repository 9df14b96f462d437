#include "client/relay/exit_watch.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>
#include <sys/ioctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <fstream>
#include <string>

namespace rankmem::relay {
namespace {

// The kernel's own definitions are newer than the headers of the systems that we build on.
constexpr int kPidfdOpen = 434;
constexpr uint64_t kWantExit = 1U << 3U;
struct PidfdInfo {
  uint64_t mask = kWantExit;
  std::array<uint32_t, 13> unused{};
  int32_t status = 0;
};

std::optional<int> StatusOfReaped(int fd) {
  PidfdInfo info;
  const bool known =
      ioctl(fd, _IOWR(0xFF, 11, PidfdInfo), &info) == 0 && (info.mask & kWantExit) != 0;
  return known ? std::optional(info.status) : std::nullopt;
}

std::optional<int> StatusOfZombie(pid_t pid) {
  std::string figures;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), figures, '\0');
  int status = 0;
  const bool known = absl::SimpleAtoi(figures.substr(figures.rfind(' ') + 1), &status);
  return known ? std::optional(status) : std::nullopt;
}

}  // namespace

ExitWatch::ExitWatch(pid_t pid) : pid_(pid), fd_(static_cast<int>(syscall(kPidfdOpen, pid, 0))) {}

ExitWatch::~ExitWatch() {
  if (fd_ >= 0) close(fd_);
}

std::optional<uint32_t> ExitWatch::Signal() const {
  const std::optional<int> of_zombie = StatusOfZombie(pid_);
  const std::optional<int> of_reaped = StatusOfReaped(fd_);
  if (!of_zombie && !of_reaped) return std::nullopt;
  const int status = of_reaped.value_or(of_zombie.value_or(0));
  return WIFSIGNALED(status) ? WTERMSIG(status) : 0;
}

}  // namespace rankmem::relay
