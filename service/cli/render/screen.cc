#include "service/cli/render/screen.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_join.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include <array>

#include "client/transport/settings.h"
#include "service/cli/render/output.h"

namespace rankmem::cli {
namespace {

int BlockAndOpenSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGWINCH})
    sigaddset(&signals, number);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  return signalfd(-1, &signals, SFD_CLOEXEC);
}

}  // namespace

bool OutputIsScreen() { return isatty(STDOUT_FILENO) == 1 && transport::Setting("TERM") != "dumb"; }

Canvas CanvasOfOutput() {
  Canvas canvas{.colour = OutputIsScreen() && transport::Setting("NO_COLOR").empty()};
  winsize size{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0) {
    canvas.width = size.ws_col;
    canvas.height = size.ws_row;
  } else if (uint32_t columns = 0;
             absl::SimpleAtoi(transport::Setting("COLUMNS"), &columns) && columns > 0) {
    canvas.width = std::min<size_t>(columns, UINT16_MAX);
  }
  return canvas;
}

Screen::Screen() : signals_(BlockAndOpenSignals()) { Enter(); }

Screen::~Screen() {
  Leave();
  close(signals_);
}

void Screen::Enter() {
  if (termios mode{}; tcgetattr(STDIN_FILENO, &mode) == 0) {
    original_mode_ = mode;
    mode.c_lflag &= ~static_cast<tcflag_t>(ICANON | ECHO);
    tcsetattr(STDIN_FILENO, TCSANOW, &mode);
  }
  Print("\x1b[?1049h\x1b[?25l").IgnoreError();  // the other screen, without a cursor
}

void Screen::Leave() const {
  Print("\x1b[?25h\x1b[?1049l").IgnoreError();
  if (original_mode_) tcsetattr(STDIN_FILENO, TCSAFLUSH, &*original_mode_);
}

void Screen::Exit() const {
  Leave();
  _exit(0);
}

// Each line is erased before it is written: afterwards, that would take a full line's last cell.
absl::Status Screen::Show(const std::vector<std::string>& lines) {
  return Print("\x1b[H\x1b[2K" + absl::StrJoin(lines, "\n\x1b[2K") + "\n\x1b[J");
}

bool Screen::Wait(std::chrono::milliseconds time) {
  std::array<pollfd, 2> sources = {
      {{signals_, POLLIN, 0}, {original_mode_ ? STDIN_FILENO : -1, POLLIN, 0}}};
  if (poll(sources.data(), sources.size(), static_cast<int>(time.count())) <= 0) return true;
  if (char key = 0; sources[1].revents != 0) return read(STDIN_FILENO, &key, 1) == 1 && key != 'q';
  signalfd_siginfo signal{};
  if (read(signals_, &signal, sizeof signal) != sizeof signal) return false;
  if (signal.ssi_signo != SIGTSTP) return signal.ssi_signo == SIGWINCH;
  Leave();
  raise(SIGSTOP);
  Enter();
  return true;
}

}  // namespace rankmem::cli
