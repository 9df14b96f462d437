#include "client/simulator/gpu/message_log.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <thread>
#include <utility>

#include "client/simulator/gpu/usage_table.h"
#include "client/simulator/job/settings.h"
#include "client/simulator/job/warnings.h"

namespace rankmem::simulator {
namespace {

using namespace std::chrono_literals;  // NOLINT(google-build-using-namespace)

struct IndexEntry {
  uint64_t offset;
  uint64_t bytes;  // or kUnknown
};
constexpr uint64_t kUnknown = UINT64_MAX;

// Files are opened for each use: a job has a log for each pair of ranks in each communicator.
bool Append(const std::filesystem::path& path, const void* data, size_t bytes) {
  const int file = open(path.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  const bool whole = std::cmp_equal(write(file, data, bytes), bytes);
  close(file);
  return whole;
}

bool ReadAt(const std::filesystem::path& path, uint64_t offset, void* data, size_t bytes) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool whole = std::cmp_equal(pread(file, data, bytes, static_cast<off_t>(offset)), bytes);
  close(file);
  return whole;
}

}  // namespace

MessageLog::MessageLog(const std::string& name, pid_t sender)
    : index_path_(JobSettings().folder / kMessagesFolder / (name + ".index")),
      data_path_(JobSettings().folder / kMessagesFolder / (name + ".data")),
      sender_(sender) {}

bool MessageLog::Post(const Value& message) {
  const IndexEntry entry{posted_bytes_, message ? message->size() : kUnknown};
  if (message) posted_bytes_ += message->size();
  if ((!message || Append(data_path_, message->data(), message->size())) &&
      Append(index_path_, &entry, sizeof(entry))) {
    return true;
  }
  Warn("cannot write " + index_path_.string() +
       ", so a simulated NCCL operation fails. Set TMPDIR to a folder with more room");
  return false;
}

bool MessageLog::HasArrived(uint64_t number) {
  if (number < arrived_) return true;
  std::error_code error;
  const uint64_t bytes = std::filesystem::file_size(index_path_, error);
  if (!error) arrived_ = bytes / sizeof(IndexEntry);
  return number < arrived_;
}

Progress MessageLog::Poll(uint64_t number) {
  if (aborted_ || HasArrived(number)) return Progress::kDone;
  if (sender_ == 0 || IsUsingGpus(sender_)) return Progress::kPending;
  if (HasArrived(number)) return Progress::kDone;  // just before the sender ended
  if (!failed_.exchange(true)) {
    Warn("process " + std::to_string(sender_) +
         " has ended without its part in a NCCL operation, so the operation fails in this rank "
         "too. Look for that process's error first");
  }
  return Progress::kFailed;
}

bool MessageLog::Await(uint64_t number) {
  const auto start = std::chrono::steady_clock::now();
  bool has_warned = false;
  for (auto pause = 20us; Poll(number) == Progress::kPending; pause = std::min(2 * pause, 5000us)) {
    if (std::chrono::steady_clock::now() - start > 1min && !std::exchange(has_warned, true)) {
      Warn(
          "a simulated NCCL operation has waited a minute for another rank, and the job may be "
          "stuck. Start all ranks under one `rankmem run`, and check that they do not branch on "
          "values from the GPU, which are zeros in a simulation");
    }
    std::this_thread::sleep_for(pause);
  }
  return Poll(number) == Progress::kDone;
}

Value MessageLog::Read(uint64_t number) {
  IndexEntry entry{};
  if (!Await(number) || !ReadAt(index_path_, number * sizeof(entry), &entry, sizeof(entry)) ||
      entry.bytes == kUnknown) {
    return std::nullopt;
  }
  std::string message(entry.bytes, '\0');
  if (!ReadAt(data_path_, entry.offset, message.data(), message.size())) return std::nullopt;
  return message;
}

}  // namespace rankmem::simulator
