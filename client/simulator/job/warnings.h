// These functions print the simulator's warnings on the job's standard error, while it runs. Any
// thread of any of the job's processes may call them.
#pragma once

#include <string>

namespace rankmem::simulator {

void Warn(const std::string& message);

// Says that `name`, such as a function, is not simulated. The first process to ask leaves a file of
// that name in the job's folder, and the others then say nothing.
void WarnNotSimulated(const std::string& name);

}  // namespace rankmem::simulator
