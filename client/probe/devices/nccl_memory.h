#pragma once

#include <span>

struct ncclComm;

namespace rankmem::probe {

// Python passes arrays of these.
struct NcclCommunicator {
  ncclComm* handle = nullptr;
  ncclComm* shares_with = nullptr;  // the one that it was split from, if they share their buffers
};

// Reports what NCCL says that these hold, by device. They are all that the process has, and stay
// alive during the call. Where NCCL cannot tell, it reports that the figure is not known.
void ReportNccl(std::span<const NcclCommunicator> communicators);

}  // namespace rankmem::probe
