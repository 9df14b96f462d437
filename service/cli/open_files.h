#pragma once

#include <sys/resource.h>

namespace rankmem::cli {

// Each rank takes a socket, and the usual soft limit is 1,024. Not for `rankmem run`, whose command
// would inherit it.
inline void AllowManyOpenFiles() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace rankmem::cli
