#pragma once

#include <absl/status/status.h>
#include <termios.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace rankmem::cli {

struct Canvas {
  size_t width = 100;
  size_t height = 0;  // 0 if there is no limit
  bool colour = false;
};

// What standard output can show now. A pipe has no colour, and the width of COLUMNS.
Canvas CanvasOfOutput();
// False for a pipe, and for a terminal that cannot move its cursor.
bool OutputIsScreen();

// Takes over the terminal for as long as it lives. Make it before any thread: it blocks signals.
class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  static absl::Status Show(const std::vector<std::string>& lines);
  // Returns early when the window changes, and false when the user quits.
  bool Wait(std::chrono::milliseconds time);
  // Gives the terminal back, and ends the process without waiting for its other threads.
  [[noreturn]] void Exit() const;

 private:
  void Enter();
  void Leave() const;

  int signals_;
  std::optional<termios> keyboard_;  // as it was; absent if standard input is no terminal
};

}  // namespace rankmem::cli
