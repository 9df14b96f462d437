// A MessageLog is a numbered sequence of messages, which one process posts and any number of others
// read. Simulated NCCL operations travel between ranks in these.
//
// Posting never waits. Messages are appended to one file in the job's folder, and their positions
// to another, so a message whose value is unknown takes only 16 bytes.
//
// A Communicator shares its logs with the streams that wait for them. All methods but `Post` may be
// called from several threads at once.
#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <string>

#include "client/simulator/gpu/values.h"

namespace rankmem::simulator {

enum class Progress : uint8_t { kPending, kDone, kFailed };

class MessageLog {
 public:
  // Processes that use one `name` share the log. `sender` is 0 while that process is unknown.
  MessageLog(const std::string& name, pid_t sender);

  // Returns false if the job's folder cannot be written.
  bool Post(const Value& message);

  // Returns whether message `number` has been posted; the first has the number 0. A message has
  // failed if its sender has ended without posting it, and the user is then warned.
  Progress Poll(uint64_t number);
  // Waits while the message is pending, and returns false if it has failed.
  bool Await(uint64_t number);
  // Waits likewise, and returns the message.
  Value Read(uint64_t number);

  // Makes every wait of this process end at once, now and from now on.
  void Abort() { aborted_ = true; }

 private:
  bool HasArrived(uint64_t number);

  std::filesystem::path index_path_;
  std::filesystem::path data_path_;
  pid_t sender_;
  uint64_t posted_bytes_ = 0;
  std::atomic<uint64_t> arrived_ = 0;
  std::atomic<bool> aborted_ = false;
  std::atomic<bool> failed_ = false;
};

}  // namespace rankmem::simulator
