#pragma once

#include <string>
#include <vector>

#include "client/relay/identity.h"

namespace rankmem::relay {

// If this names a folder, relays write recordings there and send nothing.
inline constexpr const char* kRecordVariable = "RANKMEM_RECORD_DIR";

struct RelayOptions {
  std::string aggregator;  // if empty: RANKMEM_AGGREGATOR, else the default address
  Hints hints;
  std::vector<std::string> library_paths;
  bool late_start = false;
};

// The whole life of a relay process, which a probe starts with the descriptors named in ring.h.
// Forks, so that the relay is not the rank's child, and so must run before any use of gRPC.
// Returns the exit status.
int RunRelay(const RelayOptions& options);

}  // namespace rankmem::relay
