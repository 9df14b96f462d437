// These functions allocate the memory of simulated GPUs, and keep track of the host's pinned
// memory. Their tables belong to the process, and any thread may call them.
//
// Device addresses are fictitious. They lie above all that a process can map, so they cost no RAM,
// and a program that reads one on the host faults as it would with a real GPU.
#pragma once

#include <cstdint>
#include <optional>

namespace rankmem::simulator {

using Address = uint64_t;

inline Address AddressOf(const void* pointer) { return reinterpret_cast<Address>(pointer); }
inline void* PointerTo(Address address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

// A GPU's memory is handed out in pages of this size.
inline constexpr uint64_t kPageBytes = uint64_t{2} << 20U;

// Returns the device that an address is on, or nothing for an address of the host.
std::optional<int> DeviceOf(Address address);

// Takes memory that has no address yet. It opens the device's context first, and returns false if
// the GPU has no room for the two.
bool TakeMemory(int device, uint64_t bytes);
void ReturnMemory(int device, uint64_t bytes);

// Takes addresses that have no memory behind them yet.
Address ReserveAddresses(int device, uint64_t bytes);
// Takes memory and addresses for it, or returns nothing if the GPU has no room.
std::optional<Address> Allocate(int device, uint64_t bytes);
// Does the same for `cudaMallocAsync`, whose pool packs small allocations together.
std::optional<Address> AllocateFromPool(int device, uint64_t bytes);
// Undoes any of the three above. Returns false if none of them has returned `address`.
bool Free(Address address);

struct PoolUsage {
  uint64_t used_bytes = 0;
  uint64_t peak_used_bytes = 0;
};
PoolUsage UsageOfPool(int device);
void ResetPeakOfPool(int device);
// Returns what a pool takes from its GPU while `used_bytes` are in use.
uint64_t ReservedByPool(uint64_t used_bytes);

void Pin(const void* start, uint64_t bytes);
// Returns the size that `start` was pinned with, if it was.
std::optional<uint64_t> Unpin(const void* start);
bool IsPinned(const void* pointer);

}  // namespace rankmem::simulator
