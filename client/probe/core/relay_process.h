// RelayProcess starts a rank's relay (see client/relay/relay.h), and holds the rank's end of a
// socket to it. The relay sends its warnings through that socket. It finishes by itself once the
// socket is closed, which the destructor or the death of the rank does.
//
// The session owns it. Any thread may call it, but not under the probe's lock, since it may wait.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "client/ring/ring.h"

namespace rankmem::probe {

// Prints "rankmem: `message`" as one line on standard error.
void Warn(std::string_view message);
// Warns that nothing will be recorded, and that training goes on. `cause` includes the remedy.
void WarnNotRecording(const std::string& cause);

class RelayProcess {
 public:
  // `command` starts with the executable, which is looked up in PATH. Warns and returns null if no
  // relay comes of it.
  static std::unique_ptr<RelayProcess> Spawn(const std::vector<std::string>& command,
                                             const ring::Ring& ring);

  RelayProcess(const RelayProcess&) = delete;
  RelayProcess& operator=(const RelayProcess&) = delete;
  ~RelayProcess();

  // Prints the relay's warnings until it has ended, for at most `timeout`.
  void PrintWarnings(std::chrono::milliseconds timeout) const;
  // Returns whether the relay has ended. Before CloseForWriting, that means that it was killed.
  bool gone() const;
  // Tells the relay that the ring is complete.
  void CloseForWriting() const;

 private:
  explicit RelayProcess(int socket) : socket_(socket) {}

  int socket_;
};

}  // namespace rankmem::probe
