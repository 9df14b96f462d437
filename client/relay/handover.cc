#include "client/relay/handover.h"

#include <absl/random/random.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>
#include <unistd.h>

#include <array>
#include <tuple>

#include "client/transport/settings.h"

namespace rankmem::relay {
namespace {

constexpr const char* kPathVariable = "RANKMEM_RELAY_LOCK";

// The file's first byte is one of these.
constexpr char kRunning = 'r';
constexpr char kEnded = 'e';
constexpr char kClosed = 'c';

std::string Terminated(const std::string& text) { return text + '\0'; }

std::string Header(char state, const std::string& command_id, const std::string& aggregator) {
  return state + Terminated(command_id) + Terminated(aggregator);
}

void WriteState(int fd, char state) { std::ignore = pwrite(fd, &state, 1, 0); }

// On another host, or once the command has gone, the path may lead to anything that the user has
// open. So a relay writes only to a file that has its command's header.
int OpenRegularFile(const std::string& path, int flags) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) ? open(path.c_str(), flags) : -1;
}

// Returns a zero byte if the file is not that of this command and aggregator.
char ReadState(int fd, const std::string& command_id, const std::string& aggregator) {
  const std::string expected = Header(kRunning, command_id, aggregator);
  std::string found(expected.size(), '\0');
  const bool whole = pread(fd, found.data(), found.size(), 0) == std::ssize(found);
  return whole && found.substr(1) == expected.substr(1) ? found[0] : '\0';
}

std::string RandomId() {
  absl::BitGen random;
  return fmt::format("{:016x}{:016x}", absl::Uniform<uint64_t>(random),
                     absl::Uniform<uint64_t>(random));
}

}  // namespace

HandoverFile::HandoverFile(const std::string& aggregator)
    : command_id_(RandomId()),
      header_(Header(kRunning, command_id_, aggregator)),
      file_(std::tmpfile()) {
  fcntl(fd(), F_SETFD, FD_CLOEXEC);
  if (pwrite(fd(), header_.data(), header_.size(), 0) != std::ssize(header_)) file_.reset();
}

std::map<std::string, std::string> HandoverFile::variables() const {
  return {{kCommandIdVariable, command_id_},
          {kPathVariable, file_ ? fmt::format("/proc/{}/fd/{}", getpid(), fd()) : ""}};
}

void HandoverFile::NoteCommandEnded() { WriteState(fd(), kEnded); }

bool HandoverFile::RelaysAreDone() const { return !file_ || flock(fd(), LOCK_EX | LOCK_NB) == 0; }

std::vector<std::filesystem::path> HandoverFile::Close() {
  WriteState(fd(), kClosed);
  std::string texts;
  std::array<char, 4096> piece{};
  for (ssize_t size = 0; (size = pread(fd(), piece.data(), piece.size(),
                                       std::ssize(header_) + std::ssize(texts))) > 0;)
    texts.append(piece.data(), size);
  std::vector<std::string> paths = absl::StrSplit(texts, absl::ByChar('\0'));
  paths.pop_back();  // what follows the last zero byte
  return {paths.begin(), paths.end()};
}

Handover Handover::FromEnvironment() {
  Handover handover;
  handover.path_ = transport::Setting(kPathVariable);
  handover.command_id_ = transport::Setting(kCommandIdVariable);
  handover.fd_ = OpenRegularFile(handover.path_, O_RDONLY | O_CLOEXEC);
  if (handover.fd_ >= 0) flock(handover.fd_, LOCK_SH | LOCK_NB);
  return handover;
}

bool Handover::IsWantedNow(const std::string& aggregator) const {
  return ReadState(fd_, command_id_, aggregator) == kEnded;
}

bool Handover::Offer(const std::string& aggregator, const std::filesystem::path& recording) const {
  const auto accepts = [&](int fd) {
    const char state = ReadState(fd, command_id_, aggregator);
    return state == kRunning || state == kEnded;
  };
  // Opening the file anew fails if the command has been killed.
  const int fd = accepts(fd_) ? OpenRegularFile(path_, O_RDWR | O_APPEND | O_CLOEXEC) : -1;
  if (fd < 0) return false;
  const std::string text = Terminated(recording);
  // A command that has closed the file meanwhile may have read it before this was written.
  const bool accepted =
      accepts(fd) && write(fd, text.data(), text.size()) == std::ssize(text) && accepts(fd);
  close(fd);
  return accepted;
}

}  // namespace rankmem::relay
