#include "aggregator/model/device.h"

#include <absl/strings/numbers.h>
#include <fmt/format.h>

namespace rankmem {

std::string DeviceName(Device device) {
  if (device == kUnknownDevice) return "unknown";
  return device == kCpu ? "cpu" : fmt::format("cuda:{}", device - 1);
}

absl::StatusOr<DeviceRange> ParseDevices(const std::string& name) {
  if (name.empty()) return DeviceRange{};
  if (name == "cpu") return DeviceRange{kCpu, kCpu};
  if (name == "cuda") return kAllGpus;
  if (name == "unknown") return DeviceRange{kUnknownDevice, kUnknownDevice};
  uint32_t index = 0;
  if (name.starts_with("cuda:") && absl::SimpleAtoi(name.substr(5), &index) &&
      index < kUnknownDevice - 1) {
    return DeviceRange{static_cast<Device>(index + 1), static_cast<Device>(index + 1)};
  }
  return absl::InvalidArgumentError(
      fmt::format("'{}' is not a device; use cpu, cuda for all GPUs, or cuda:N for one", name));
}

}  // namespace rankmem
