#include "client/probe/devices/nccl_memory.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <optional>
#include <set>
#include <string_view>

#include "client/probe/core/session.h"
#include "client/probe/devices/loaded_library.h"

// The project's own build has NCCL's header. The probe is also compiled on users' machines, where
// that may be older than the library, or need a whole toolkit.
#ifdef RANKMEM_HAS_NCCL_HEADER
#include <nccl.h>
#else
enum ncclResult_t : int { ncclSuccess = 0 };
enum ncclCommMemStat_t : int { ncclStatGpuMemTotal = 3 };
extern "C" {
ncclResult_t ncclCommGetAsyncError(ncclComm*, ncclResult_t*);
ncclResult_t ncclCommCuDevice(ncclComm*, int*);
ncclResult_t ncclCommMemStats(ncclComm*, ncclCommMemStat_t, uint64_t*);
}
#endif

static_assert(ncclSuccess == 0 && ncclStatGpuMemTotal == 3);

namespace rankmem::probe {
namespace {

class Nccl {
 public:
  std::optional<int> DeviceOf(ncclComm* communicator) const {
    ncclResult_t state = ncclSuccess;
    int device = 0;
    // A communicator that is still being set up, or has failed, must not be asked anything else.
    const bool ready = get_state_ != nullptr && get_device_ != nullptr &&
                       get_state_(communicator, &state) == ncclSuccess && state == ncclSuccess &&
                       get_device_(communicator, &device) == ncclSuccess;
    return ready ? std::optional(device) : std::nullopt;
  }

  // Returns 0 if the size is not known: before NCCL 2.29.7, and without cuMem, where NCCL would
  // count too little.
  uint64_t BytesOf(ncclComm* communicator) const {
    const char* cumem = std::getenv("NCCL_CUMEM_ENABLE");
    uint64_t bytes = 0;
    const bool known = get_stats_ != nullptr &&
                       (cumem == nullptr || std::string_view(cumem) != "0") &&
                       get_stats_(communicator, ncclStatGpuMemTotal, &bytes) == ncclSuccess;
    return known ? bytes : 0;
  }

 private:
  LoadedLibrary library_{"libnccl.so.2"};
  decltype(&ncclCommGetAsyncError) get_state_ =
      library_.Find<decltype(ncclCommGetAsyncError)>("ncclCommGetAsyncError");
  decltype(&ncclCommCuDevice) get_device_ =
      library_.Find<decltype(ncclCommCuDevice)>("ncclCommCuDevice");
  decltype(&ncclCommMemStats) get_stats_ =
      library_.Find<decltype(ncclCommMemStats)>("ncclCommMemStats");
};

// Returns the first in a chain of communicators that share one set of buffers.
const ncclComm* OwnerOf(NcclCommunicator communicator, std::span<const NcclCommunicator> all) {
  for (size_t hops = 0; communicator.shares_with && hops < all.size(); ++hops) {
    const auto parent = std::ranges::find(all, communicator.shares_with, &NcclCommunicator::handle);
    communicator = parent == all.end() ? NcclCommunicator{communicator.shares_with} : *parent;
  }
  return communicator.handle;
}

}  // namespace

void ReportNccl(std::span<const NcclCommunicator> communicators) {
  if (communicators.empty()) return;
  static const Nccl nccl;
  std::map<int, uint64_t> totals;
  std::set<int> unknown;
  std::set<const ncclComm*> counted;
  for (const NcclCommunicator& communicator : communicators) {
    const std::optional<int> device = nccl.DeviceOf(communicator.handle);
    if (!device || !counted.insert(OwnerOf(communicator, communicators)).second) continue;
    const uint64_t bytes = nccl.BytesOf(communicator.handle);
    totals[*device] += bytes;
    if (bytes == 0) unknown.insert(*device);
  }
  for (const auto& [device, bytes] : totals) {
    Report({.device = ring::CudaDevice(device),
            .gauge = ring::Gauge::kNcclBytes,
            .value = unknown.contains(device) ? 0 : bytes});
  }
}

}  // namespace rankmem::probe
