// A relay is the background process that takes one rank's records out of the ring and delivers
// them. It keeps gRPC and all waiting out of the training process, and it outlives a rank that is
// killed, so that the last allocations still arrive.
//
//   ring -> Batcher -> Uplink (SendQueue, Spool, Connection) -> aggregator
//
// The probe starts it as the hidden command `rankmem relay`. Its main thread runs all of the above.
// The only other threads are gRPC's and the Sampler's.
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

// Runs a relay from start to end, and returns its exit status. The process must have the
// descriptors that ring.h names. This forks, so that the relay is not the rank's child, and must
// therefore be called before any use of gRPC.
int RunRelay(const RelayOptions& options);

}  // namespace rankmem::relay
