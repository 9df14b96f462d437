// Sees the CPU allocator's work on every thread, by wrapping it. The profiler's reporting slot
// would not do: it is thread-local, and taking it would shut `torch.profiler` out.
#pragma once

#include <c10/core/Allocator.h>

namespace rankmem::probe {

// Call once; the wrapper stays for good. Returns false after a warning.
bool InstallCpuHook();

// Arranges for the hook to see `data` freed, if it comes from the wrapped allocator: tensors that
// are older than the hook, unpickled or deep-copied do. Returns whether the free will be seen.
bool WatchCpuFree(c10::DataPtr& data);

}  // namespace rankmem::probe
