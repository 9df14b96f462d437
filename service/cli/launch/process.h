// These functions help a command to set the signal mask, the limit on open files and the allocator
// of the rankmem process itself. They keep no state. Commands call them from the main thread.
#pragma once

#include <malloc.h>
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

// Each step takes and frees some megabytes. By default, glibc would fetch those from the kernel
// anew, and tidy up its small blocks before each.
inline void TuneMalloc() {
#ifdef __GLIBC__
  mallopt(M_MMAP_THRESHOLD, 4 << 20);
  mallopt(M_TRIM_THRESHOLD, 32 << 20);
  mallopt(M_MXFAST, 0);
#endif
}

}  // namespace rankmem::cli
