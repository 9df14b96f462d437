// These functions make the opaque handles that NVIDIA's libraries return, for objects that the
// simulator need not keep. A handle points to nothing, so nobody owns or frees it. Any thread may
// call them.
#pragma once

#include <atomic>

#include "client/simulator/gpu/memory.h"

namespace rankmem::simulator {

// Returns a handle that differs from all others.
inline void* NewHandle() {
  static std::atomic<Address> last = 0x1000;
  return PointerTo(last += 16);
}

// These convert between a device and a handle that stands for it, such as its context or its pool.
template <typename Handle>
Handle HandleOfDevice(int device) {
  return static_cast<Handle>(PointerTo(device + 1));
}
inline int DeviceOfHandle(const void* handle) { return static_cast<int>(AddressOf(handle)) - 1; }

}  // namespace rankmem::simulator
