#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <utility>

namespace rankmem::relay {

// A queue of byte strings on disk. Its file is made when it is first needed and has no name, so it
// cannot be left behind. The space is given back whenever the queue becomes empty.
class Spool {
 public:
  Spool(std::filesystem::path folder, uint64_t max_bytes)
      : folder_(std::move(folder)), max_bytes_(max_bytes) {}
  Spool(const Spool&) = delete;
  Spool& operator=(const Spool&) = delete;
  ~Spool();

  // Returns false, and keeps nothing of `bytes`, if the bound is reached or the disk refuses.
  bool Push(const std::string& bytes);
  // If the disk does not give back what it took, all that it holds is dropped.
  std::optional<std::string> Pop();
  bool empty() const { return read_ == written_; }

 private:
  bool Open();

  std::filesystem::path folder_;
  uint64_t max_bytes_;
  int fd_ = -1;
  int64_t read_ = 0;
  int64_t written_ = 0;
};

}  // namespace rankmem::relay
