// Screen takes over the terminal for a display that is redrawn, as that of `rankmem top` is, and
// restores the terminal when it is destroyed.
//
// The command owns it, and uses it from the main thread. It blocks signals in order to read them
// itself, so it must be constructed before any other thread starts.
#pragma once

#include <absl/status/status.h>
#include <termios.h>

#include <chrono>
#include <csignal>
#include <optional>
#include <string>
#include <vector>

namespace rankmem::cli {

// The room that a display has, in character cells.
struct Canvas {
  size_t width = 100;
  size_t height = 0;  // 0 if there is no limit
  bool colour = false;
};

// Returns what standard output can show now. A pipe has no colour, and is as wide as COLUMNS says.
Canvas CanvasOfOutput();
// Returns false for a pipe, and for a terminal that cannot move its cursor.
bool OutputIsScreen();

class Screen {
 public:
  Screen();
  Screen(const Screen&) = delete;
  Screen& operator=(const Screen&) = delete;
  ~Screen();

  static absl::Status Show(const std::vector<std::string>& lines);
  // Waits for `time`, or until the window is resized. Returns false if the user quits.
  bool Wait(std::chrono::milliseconds time);
  // Gives the terminal back, and ends the process without waiting for its other threads.
  [[noreturn]] void Exit() const;

 private:
  void Enter();
  void Leave() const;

  int signals_;
  std::optional<termios> original_mode_;  // absent unless standard input is a terminal
};

}  // namespace rankmem::cli
