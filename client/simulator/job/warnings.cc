#include "client/simulator/job/warnings.h"

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>

#include "client/simulator/job/settings.h"

namespace rankmem::simulator {

void Warn(const std::string& message) { dprintf(STDERR_FILENO, "rankmem: %s\n", message.c_str()); }

void WarnNotSimulated(const std::string& name) {
  const std::filesystem::path marker = JobSettings().folder / kUnsimulatedFolder / name;
  const int file = open(marker.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return;
  close(file);
  Warn(name +
       " is not simulated, so the code that needs it may fail or behave otherwise than on a real "
       "GPU");
}

}  // namespace rankmem::simulator
