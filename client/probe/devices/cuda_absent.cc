// This file replaces the CUDA hook where torch has no CUDA, or CUDA's headers cannot be found.

#include "client/probe/devices/cuda_failures.h"
#include "client/probe/devices/cuda_hook.h"

namespace rankmem::probe {

void AttachCuda() {}
bool SeesCudaAllocations() { return false; }
void SampleCuda() {}
void ReportOutsideFailure(std::string_view /*library*/, uint64_t /*bytes*/,
                          std::span<const TracebackFrame> /*traceback*/) {}

}  // namespace rankmem::probe
