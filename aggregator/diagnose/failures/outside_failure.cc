// This file finds the cause of a failure outside torch's allocator: in NCCL, in cuBLAS, or while a
// CUDA context is made. Those cannot use torch's cache, and torch does not empty it for them.
#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/failures/causes.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Libraries hardly ever say how much they need. A context or a communicator takes about the first
// of these sizes, and less than the second.
constexpr uint64_t kUsualLibraryBytes = uint64_t{512} << 20U;
constexpr uint64_t kMostLibraryBytes = uint64_t{1} << 30U;

Cause CauseIsCache(const std::string& library, uint64_t releasable_bytes) {
  return {
      "allocator_cache",
      fmt::format("torch could have given {} of its cache back to the driver, but does so only "
                  "for requests of its own.",
                  Bytes(releasable_bytes)),
      fmt::format("Call torch.cuda.empty_cache() before the line that failed, or {}.",
                  library == "NCCL"
                      ? "have NCCL allocate first: pass device_id to init_process_group, and run "
                        "one collective on each group before the model is built"
                      : "run that operation once on small tensors before the model is built")};
}

}  // namespace

Cause CauseOfOutsideFailure(const Evidence& evidence, const FailedStep& failed,
                            const Holdings& holdings, const std::optional<v1::Finding>& leak) {
  const uint64_t request_bytes = failed.failure.bytes();
  if (!holdings.free_bytes) {
    return {
        "", "NVML did not say how full the GPU was.",
        "Watch nvidia-smi while the job runs, to see who holds the GPU's memory. `rankmem doctor` "
        "checks NVML."};
  }
  if (*holdings.free_bytes >= std::max(request_bytes, kMostLibraryBytes)) {
    return {
        "",
        "So this GPU does not seem to have been full. The same error follows from a lack of "
        "pinned host memory, from another GPU that is full, and from an earlier kernel's fault.",
        "Run the job again with CUDA_LAUNCH_BLOCKING=1, which shows a kernel's fault at its "
        "own line. Check whether the line that failed pins memory or uses another GPU."};
  }
  const uint64_t releasable_bytes = failed.layout ? failed.layout->releasable_bytes : 0;
  const uint64_t leaked_bytes = leak ? leak->bytes() : 0;
  const uint64_t others_bytes = holdings.others_bytes.value_or(0);
  const uint64_t unattributed_bytes = holdings.unattributed_bytes();
  // Of all that could make room, the largest is the cause.
  const uint64_t most_bytes =
      std::max({releasable_bytes, leaked_bytes, others_bytes, unattributed_bytes});
  if (most_bytes >= std::max(request_bytes, kUsualLibraryBytes)) {
    if (most_bytes == releasable_bytes)
      return CauseIsCache(failed.failure.reading().library(), releasable_bytes);
    if (leak && most_bytes == leaked_bytes) return CauseIsLeak(*leak);
    if (most_bytes == others_bytes)
      return {"other_process", "", AdviceOnOtherProcesses(evidence, failed)};
    return {"", "The driver does not say which process held what, as is usual in a container.",
            AdviceOnUnattributedMemory()};
  }
  if (holdings.cache_bytes < std::max(request_bytes, kUsualLibraryBytes)) {
    return {"capacity", "Emptying the cache would have made too little room to be relied on.",
            AdviceOnCapacity(evidence, failed)};
  }
  return {"",
          "Tensors that lay between the cache's free blocks kept torch from giving them back, or "
          "the allocator's layout is not known.",
          "Run that operation once on small tensors before the model is built, so that the library "
          "allocates first. If torch then runs out of memory, that failure has the cause.",
          failed.splitting_sites};
}

}  // namespace rankmem::diagnose
