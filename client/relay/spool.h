// A Spool is a queue of byte strings on disk. It holds the batches that do not fit in the relay's
// memory while the aggregator is absent or slow. The SendQueue owns it, and uses it from the
// relay's main thread.
//
// The queue is a chain of files, each of about 1/64 of the limit. A file is closed as soon as it
// has been read to its end, which gives its space back on any file system, NFS included. So the
// limit counts only unread entries, and the disk holds at most one file's worth more than those.
// The files have no names, so they cannot be left behind.
#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace rankmem::relay {

class Spool {
 public:
  Spool(std::filesystem::path folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  // Returns false, and keeps nothing of `bytes`, if the limit is reached or the disk refuses.
  bool Push(const std::string& bytes);
  // Returns the oldest entry. If that cannot be read, the rest of its file is dropped with it.
  std::optional<std::string> Pop();
  bool empty() const { return unread_bytes_ == 0; }

 private:
  struct File {
    int fd = -1;
    int64_t read_bytes = 0;
    int64_t written_bytes = 0;
  };

  bool AddFile();

  std::filesystem::path folder_;
  uint64_t max_bytes_;
  uint64_t unread_bytes_ = 0;
  std::deque<File> files_;  // the oldest first
};

}  // namespace rankmem::relay
