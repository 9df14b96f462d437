// These functions help a command to set the signal mask and the limit on open files of the rankmem
// process itself. They keep no state. Commands call them from the main thread.
#pragma once

#include <sys/resource.h>

#include <csignal>
#include <initializer_list>

namespace rankmem::cli {

inline sigset_t SignalSet(std::initializer_list<int> numbers) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : numbers) sigaddset(&signals, number);
  return signals;
}

// Raises the limit on open files, which is usually 1,024, because each rank takes a socket.
// `rankmem run` does not call this, because the training command would inherit the new limit.
inline void AllowManyOpenFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace rankmem::cli
