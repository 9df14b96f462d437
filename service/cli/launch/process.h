// These functions prepare the rankmem process itself for a command. Commands call them from the
// main thread, before they start any other.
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
