// ExitWatch finds out which signal has killed a rank. The relay is not the rank's parent, so it
// cannot use `wait`. The relay's main loop makes one while the rank is alive, and asks it once, on
// the same thread.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>

namespace rankmem::relay {

class ExitWatch {
 public:
  explicit ExitWatch(pid_t pid);
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;
  ~ExitWatch();

  // Returns the signal that ended the process, 0 if it exited by itself, or nothing if that is not
  // known. Ask at once: before Linux 6.15, the answer is gone when the parent has reaped the
  // process.
  std::optional<uint32_t> Signal() const;

 private:
  pid_t pid_;
  int fd_;
};

}  // namespace rankmem::relay
