// These functions describe the simulated GPUs as one process sees them: which are visible, and on
// which it has a CUDA context. That state belongs to the process, and any thread may call them.
//
// A `gpu` is a physical index, which NVML and the usage table use. A `device` is CUDA's ordinal: a
// position among the GPUs that CUDA_VISIBLE_DEVICES leaves to this process.
#pragma once

#include <array>
#include <optional>
#include <string>

namespace rankmem::simulator {

std::string GpuName();
std::array<char, 16> GpuUuid(int gpu);
std::string GpuUuidText(int gpu);  // "GPU-" and the UUID, as NVML has it
int PciBus(int gpu);
std::string PciAddress(int gpu);

// The first call of any of the following reads CUDA_VISIBLE_DEVICES, as CUDA's own start does.
int DeviceCount();
bool IsDevice(int device);
int GpuOf(int device);

// A context takes memory on its GPU for as long as the process lives.
bool HasContext(int device);
// Returns false if there is none yet, and the GPU has no room for one.
bool OpenContext(int device);

// Returns the device whose context the calling thread uses, if it has chosen one.
std::optional<int>& ThreadDevice();
inline int CurrentDevice() { return ThreadDevice().value_or(0); }
// Opens the context of the current device, as any call of the runtime that needs one does.
bool UseCurrentDevice();

}  // namespace rankmem::simulator
