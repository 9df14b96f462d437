#include "client/relay/spool.h"

#include <unistd.h>

#include <cstdlib>
#include <tuple>

namespace rankmem::relay {

Spool::~Spool() {
  if (fd_ >= 0) close(fd_);
}

bool Spool::Open() {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  std::string name = folder_ / "rankmem-spool-XXXXXX";
  fd_ = mkstemp(name.data());
  if (fd_ >= 0) unlink(name.c_str());
  return fd_ >= 0;
}

bool Spool::Push(const std::string& bytes) {
  const uint32_t size = bytes.size();
  const std::string entry = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + bytes;
  if (written_ + entry.size() > max_bytes_ || (fd_ < 0 && !Open())) return false;
  if (pwrite(fd_, entry.data(), entry.size(), written_) != std::ssize(entry)) return false;
  written_ += std::ssize(entry);
  return true;
}

std::optional<std::string> Spool::Pop() {
  if (empty()) return std::nullopt;
  uint32_t size = 0;
  constexpr int64_t kSizeBytes = sizeof(size);
  bool sound =
      pread(fd_, &size, kSizeBytes, read_) == kSizeBytes && read_ + kSizeBytes + size <= written_;
  std::string bytes(sound ? size : 0, '\0');
  sound = sound && pread(fd_, bytes.data(), size, read_ + kSizeBytes) == size;
  read_ = sound ? read_ + kSizeBytes + size : written_;
  if (empty()) {
    read_ = written_ = 0;
    std::ignore = ftruncate(fd_, 0);
  }
  return sound ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace rankmem::relay
