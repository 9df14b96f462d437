#pragma once

#include <atomic>

#include "client/simulator/gpu/memory.h"

namespace rankmem::simulator {

// A handle that differs from all others, and points to nothing.
inline void* NewHandle() {
  static std::atomic<Address> last = 0x1000;
  return PointerTo(last += 16);
}

// The handle that stands for a device, such as its context or its pool, and the way back.
template <typename Handle>
Handle HandleOfDevice(int device) {
  return static_cast<Handle>(PointerTo(device + 1));
}
inline int DeviceOfHandle(const void* handle) { return static_cast<int>(AddressOf(handle)) - 1; }

}  // namespace rankmem::simulator
