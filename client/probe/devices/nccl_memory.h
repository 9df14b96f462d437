// ReportNccl asks NCCL how much GPU memory its communicators hold, which torch's allocator does not
// see, and writes the answer to the ring. The program owns the communicators. Any thread may call
// this, outside the probe's lock.
#pragma once

#include <span>

struct ncclComm;

namespace rankmem::probe {

// Python passes arrays of these.
struct NcclCommunicator {
  ncclComm* handle = nullptr;
  ncclComm* shares_with = nullptr;  // the one that it was split from, if they share their buffers
};

// Reports the sum for each device, or that it is not known. `communicators` must be all that the
// process has, and must stay alive during the call.
void ReportNccl(std::span<const NcclCommunicator> communicators);

}  // namespace rankmem::probe
