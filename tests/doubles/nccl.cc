// Stands in for libnccl.so.2, with NVIDIA's own declarations; without WITH_STATISTICS, for one
// before 2.29.7. A communicator is an array of its device, its bytes and its state.

#include <nccl.h>

#include <cstdlib>

namespace {

const uint64_t* Fields(ncclComm_t comm) { return reinterpret_cast<const uint64_t*>(comm); }

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* state) {
  *state = static_cast<ncclResult_t>(Fields(comm)[2]);
  return ncclSuccess;
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  if (Fields(comm)[2] != ncclSuccess) std::abort();  // the real one would make that an error
  *device = static_cast<int>(Fields(comm)[0]);
  return ncclSuccess;
}

#ifdef WITH_STATISTICS
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value) {
  *value = Fields(comm)[1];
  return stat == ncclStatGpuMemTotal ? ncclSuccess : ncclInvalidArgument;
}
#endif
