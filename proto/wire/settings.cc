#include "proto/wire/settings.h"

#include <cstdlib>

namespace rankmem::wire {

std::string Setting(const std::string& name) {
  const char* value = std::getenv(name.c_str());
  return value ? value : "";
}

}  // namespace rankmem::wire
