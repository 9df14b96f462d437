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

// The rank's end of the socket to its relay. The relay finishes by itself once that is closed,
// which the destructor or the death of the process does.
class RelayProcess {
 public:
  // `command` starts with the executable, which is looked up in PATH. Warns and returns null if no
  // relay comes of it.
  static std::unique_ptr<RelayProcess> Spawn(const std::vector<std::string>& command,
                                             const ring::Ring& ring);

  RelayProcess(const RelayProcess&) = delete;
  RelayProcess& operator=(const RelayProcess&) = delete;
  ~RelayProcess();

  // Prints what the relay has to say, for at most `timeout` or until it is gone.
  void PrintWarnings(std::chrono::milliseconds timeout) const;
  // Whether the relay has ended, which before CloseForWriting it does only if it is killed.
  bool gone() const;
  // Tells the relay that the ring is complete.
  void CloseForWriting() const;

 private:
  explicit RelayProcess(int socket) : socket_(socket) {}

  int socket_;
};

}  // namespace rankmem::probe
