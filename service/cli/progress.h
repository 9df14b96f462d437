#pragma once

#include <absl/time/time.h>

#include <string>

namespace rankmem::cli {

// Tells on standard error how far long work has come, and says nothing of short work. A terminal
// gets one line that is rewritten and at last erased; a log gets a line every few seconds.
class ProgressLine {
 public:
  ProgressLine();
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  // `done` goes from 0 to 1.
  void Show(const std::string& what, double done);

 private:
  bool on_terminal_;
  bool shown_ = false;
  absl::Time next_;
};

}  // namespace rankmem::cli
