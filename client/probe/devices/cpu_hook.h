// The CPU hook wraps torch's CPU allocator, and tells the Tracker of each allocation and free, on
// the thread that makes it. torch holds the wrapper until the process ends.
//
// The profiler's own hook for memory would not do: it is thread-local, and taking it would shut
// `torch.profiler` out.
#pragma once

#include <c10/core/StorageImpl.h>

namespace rankmem::probe {

// Call this once. It returns false after a warning.
bool InstallCpuHook();

// Arranges for the hook to see `data` freed, if it comes from the wrapped allocator without having
// passed the hook. That is so for tensors that are older than the hook, unpickled or deep-copied.
// Returns whether the free will be seen.
bool WatchCpuFree(c10::DataPtr& data);
// Likewise arranges for the hook to see what `storage` allocates when it is resized.
void ObserveResizing(c10::StorageImpl& storage);

}  // namespace rankmem::probe
