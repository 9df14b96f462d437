#pragma once

#include <string>

namespace rankmem::wire {

// The value of an environment variable, or the empty string.
std::string Setting(const std::string& name);

}  // namespace rankmem::wire
