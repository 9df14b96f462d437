#include "service/cli/render/progress.h"

#include <absl/time/clock.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cstdio>

#include "client/transport/quoting.h"

namespace rankmem::cli {

constexpr const char* kEraseLine = "\r\x1b[K";

ProgressLine::ProgressLine()
    : on_terminal_(isatty(STDERR_FILENO) == 1), next_(absl::Now() + absl::Seconds(1)) {}

ProgressLine::~ProgressLine() {
  if (shown_ && on_terminal_) std::fputs(kEraseLine, stderr);
}

void ProgressLine::Show(const std::string& what, double done) {
  if (absl::Now() < next_) return;
  next_ = absl::Now() + (on_terminal_ ? absl::Milliseconds(100) : absl::Seconds(3));
  shown_ = true;
  const std::string line =
      fmt::format("rankmem: {}: {:.0f}%", transport::Printable(what), 100 * done);
  std::fputs((on_terminal_ ? kEraseLine + line : line + "\n").c_str(), stderr);
}

}  // namespace rankmem::cli
