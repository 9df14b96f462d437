// ProgressLine shows on standard error how far a long task has come. It prints nothing in the first
// second. A terminal gets one line, which is rewritten and finally erased; a log gets a new line
// every few seconds.
//
// The function that does the task owns it, and uses it from one thread.
#pragma once

#include <absl/time/time.h>

#include <string>

namespace rankmem::cli {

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
