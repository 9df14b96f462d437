// These functions find out who holds a GPU's memory at the moment at which it runs out. The relay's
// own readings would not do, since it sees the failure only after the rank has freed its tensors or
// has ended. torch asks NVML the same on the same thread, for the text of its error.
//
// Any thread may call them, outside the probe's lock. None creates a CUDA context.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "client/ring/record.h"

namespace rankmem::probe {

// Returns the records that describe a failure of the caching allocator on CUDA device `index`. The
// caller may hold that device's lock, which is recursive.
std::vector<ring::DetailRecord> MeasureFailure(int index);

// Returns whether the allocator has emptied its cache for a request since the last call for this
// device. The caller must hold that device's lock.
bool HasRetried(int index);

// A TracebackFrame is a Python frame of an exception. Python passes arrays of these.
struct TracebackFrame {
  const char* file = nullptr;
  const char* function = nullptr;
  uint32_t line = 0;
};

// Records that `library` has failed for want of GPU memory. `bytes` is 0 if the size is not known,
// and `traceback` begins with the outermost frame.
void ReportOutsideFailure(std::string_view library, uint64_t bytes,
                          std::span<const TracebackFrame> traceback);

}  // namespace rankmem::probe
