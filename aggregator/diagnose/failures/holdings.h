// Holdings say who held a GPU's memory at a failure, and Leak how much of it had leaked. Both kinds
// of failure, inside and outside torch's allocator, are judged by these. The functions keep no
// state, and run on the thread of the diagnosis.
#pragma once

#include <optional>
#include <string>

#include "aggregator/diagnose/failures/failed_step.h"
#include "aggregator/diagnose/findings.h"

namespace rankmem::diagnose {

// Where all parts are known, they add up to the capacity.
struct Holdings {
  uint64_t active_bytes = 0;  // the allocator's blocks in use
  uint64_t cache_bytes = 0;   // its free blocks
  std::optional<uint64_t> free_bytes{};
  std::optional<uint64_t> capacity_bytes{};
  // All that is outside this rank's allocator, and the part of that which is not this process's.
  uint64_t outside_bytes = 0;
  std::optional<uint64_t> others_bytes{};

  // Returns how much other processes may hold, where the driver does not tell.
  uint64_t unattributed_bytes() const;
};

Holdings HoldingsAt(const FailedStep& failed);

// Returns a sentence that lists the parts, after a space, or nothing for the CPU.
std::string DescribeHoldings(const FailedStep& failed, const Holdings& holdings);

// Returns what to do about the other processes, and names them.
std::string AdviceOnOtherProcesses(const Evidence& evidence, const FailedStep& failed);
// Returns how to find out whether there are any.
const char* AdviceOnUnattributedMemory();

// Returns the finding of a leak on the device, whose `bytes` are what it held at the failure. That
// is one of `problems`, or else growth that the failure has ended before it could be reported.
std::optional<v1::Finding> LeakAt(Evidence& evidence, const FailedStep& failed,
                                  const Findings& problems);

}  // namespace rankmem::diagnose
