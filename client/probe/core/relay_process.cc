#include "client/probe/core/relay_process.h"

#include <fcntl.h>
#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <thread>

namespace rankmem::probe {
namespace {

// Returns 0 or an errno.
int SpawnDetached(const std::vector<std::string>& command, int ring_fd, int socket, pid_t* pid) {
  // Copies above the targets, so that placing one descriptor cannot overwrite the other.
  const int ring_copy = fcntl(ring_fd, F_DUPFD_CLOEXEC, ring::kRelaySocketFd + 1);
  const int socket_copy = fcntl(socket, F_DUPFD_CLOEXEC, ring::kRelaySocketFd + 1);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, ring_copy, ring::kRelayRingFd);
  posix_spawn_file_actions_adddup2(&files, socket_copy, ring::kRelaySocketFd);
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_addopen(&files, fd, "/dev/null", O_RDWR, 0);
  }
  // A process group of its own: torchrun kills the rank's.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);

  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);
  const int error = posix_spawnp(pid, arguments[0], &files, &attributes, arguments.data(), environ);

  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  close(ring_copy);
  close(socket_copy);
  return error;
}

// The child forks the relay and exits, so that the program's own waits never meet it. If it takes
// long, as on a slow file system, training goes on and the events wait in the ring.
bool FailsToStart(pid_t child) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  int status = 0;
  while (waitpid(child, &status, WNOHANG) == 0 && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return status != 0;
}

}  // namespace

void Warn(std::string_view message) {
  const std::string_view line = message.substr(0, message.find('\n'));
  std::fprintf(stderr, "rankmem: %.*s\n", static_cast<int>(line.size()), line.data());
}

void WarnNotRecording(const std::string& cause) {
  Warn("not recording memory (training is not affected): " + cause);
}

std::unique_ptr<RelayProcess> RelayProcess::Spawn(const std::vector<std::string>& command,
                                                  const ring::Ring& ring) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    WarnNotRecording(std::string("cannot open a socket to rankmem's background process: ") +
                     std::strerror(errno) + ". Raise the limit on open files (ulimit -n)");
    return nullptr;
  }
  std::unique_ptr<RelayProcess> relay(new RelayProcess(ends[0]));
  pid_t pid = 0;
  const int error = SpawnDetached(command, ring.fd(), ends[1], &pid);
  close(ends[1]);
  if (error != 0) {
    WarnNotRecording("cannot run " + command[0] +
                     ", which sends the data in the background: " + std::strerror(error) +
                     (error == EAGAIN || error == ENOMEM
                          ? ". Raise the limits on processes and memory"
                          : ". Put rankmem on PATH, or set RANKMEM_EXECUTABLE"));
    return nullptr;
  }
  if (!FailsToStart(pid)) return relay;
  relay->PrintWarnings(std::chrono::milliseconds(0));
  WarnNotRecording("the background process that sends the data (`" + command[0] +
                   " relay`) failed to start. Run `rankmem doctor` to check the installation");
  return nullptr;
}

RelayProcess::~RelayProcess() { close(socket_); }

void RelayProcess::PrintWarnings(std::chrono::milliseconds timeout) const {
  const int64_t deadline_ns = ring::NowNs() + std::chrono::nanoseconds(timeout).count();
  std::array<char, 1024> text{};
  while (true) {
    pollfd socket{.fd = socket_, .events = POLLIN, .revents = 0};
    const int64_t left_ms = std::max<int64_t>(deadline_ns - ring::NowNs(), 0) / 1'000'000;
    const int ready = poll(&socket, 1, static_cast<int>(left_ms));
    if (ready < 0 && errno == EINTR) continue;
    const ssize_t size = ready > 0 ? read(socket_, text.data(), text.size()) : 0;
    if (size <= 0) return;
    std::fwrite(text.data(), 1, size, stderr);
  }
}

bool RelayProcess::gone() const {
  pollfd socket{.fd = socket_, .events = 0, .revents = 0};
  return poll(&socket, 1, 0) > 0 && socket.revents == POLLHUP;
}

void RelayProcess::CloseForWriting() const { shutdown(socket_, SHUT_WR); }

}  // namespace rankmem::probe
