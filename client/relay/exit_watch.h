#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace rankmem::relay {

// Finds out how a process has ended that is not our child.
class ExitWatch {
 public:
  explicit ExitWatch(pid_t pid);
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch();

  // The signal that has ended it, or 0 if none has. Ask at once: before Linux 6.15, this is not
  // known any more when its parent has waited for it.
  std::optional<uint32_t> Signal() const;

 private:
  pid_t pid_;
  int fd_;
};

}  // namespace rankmem::relay
