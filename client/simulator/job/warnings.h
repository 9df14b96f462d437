// What the simulator tells the user while the job runs, on standard error.
#pragma once

#include <string>

namespace rankmem::simulator {

void Warn(const std::string& message);

// Says that `name`, such as a function, is not simulated. Of all the job's processes, only the
// first to ask says it.
void WarnNotSimulated(const std::string& name);

}  // namespace rankmem::simulator
