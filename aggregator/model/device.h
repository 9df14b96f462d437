// A Device is the CPU or one GPU, as one rank numbers it. This file converts between devices and
// their names. All of it is plain values and pure functions, which any thread may use.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <limits>
#include <string>

namespace rankmem {

// 0 is the CPU, and n + 1 is CUDA device n.
using Device = uint8_t;
inline constexpr Device kCpu = 0;
inline constexpr Device kLastDevice = std::numeric_limits<Device>::max();
inline constexpr Device kUnknownDevice = kLastDevice;  // of an imported file that does not say

// Returns `cpu`, `cuda:N` or `unknown`.
std::string DeviceName(Device device);

struct DeviceRange {
  Device first = kCpu;
  Device last = kLastDevice;

  bool contains(Device device) const { return first <= device && device <= last; }
};

inline constexpr DeviceRange kAllGpus{1, kLastDevice};

// Parses a device's name. `cuda` stands for all GPUs, and the empty name for all devices.
absl::StatusOr<DeviceRange> ParseDevices(const std::string& name);

}  // namespace rankmem
