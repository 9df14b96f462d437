#include "client/relay/spool.h"

#include <unistd.h>

#include <cstdlib>

namespace rankmem::relay {

// More files would give space back sooner, but each takes a descriptor.
constexpr uint64_t kFilesOfFullSpool = 64;

Spool::~Spool() {
  for (const File& file : files_) close(file.fd);
}

bool Spool::AddFile() {
  std::error_code ignored;
  std::filesystem::create_directories(folder_, ignored);
  std::string name = folder_ / "rankmem-spool-XXXXXX";
  const int fd = mkstemp(name.data());
  if (fd < 0) return false;
  unlink(name.c_str());
  files_.push_back({.fd = fd});
  return true;
}

bool Spool::Push(const std::string& bytes) {
  const uint32_t size = bytes.size();
  const std::string entry = std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + bytes;
  if (unread_bytes_ + entry.size() > max_bytes_) return false;
  const bool needs_file = files_.empty() || std::cmp_greater(files_.back().written_bytes,
                                                             max_bytes_ / kFilesOfFullSpool);
  if (needs_file && !AddFile()) return false;
  File& file = files_.back();
  if (pwrite(file.fd, entry.data(), entry.size(), file.written_bytes) != std::ssize(entry))
    return false;
  file.written_bytes += std::ssize(entry);
  unread_bytes_ += entry.size();
  return true;
}

std::optional<std::string> Spool::Pop() {
  if (empty()) return std::nullopt;
  File& file = files_.front();
  uint32_t size = 0;
  constexpr int64_t kSizeBytes = sizeof(size);
  const int64_t start = file.read_bytes + kSizeBytes;
  bool intact = pread(file.fd, &size, kSizeBytes, file.read_bytes) == kSizeBytes &&
                start + size <= file.written_bytes;
  std::string bytes(intact ? size : 0, '\0');
  intact = intact && pread(file.fd, bytes.data(), size, start) == size;

  const int64_t end = intact ? start + size : file.written_bytes;
  unread_bytes_ -= end - std::exchange(file.read_bytes, end);
  if (end == file.written_bytes) {
    close(file.fd);
    files_.pop_front();
  }
  return intact ? std::optional(std::move(bytes)) : std::nullopt;
}

}  // namespace rankmem::relay
