#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

namespace rankmem::relay {

struct GpuMemory {
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
  std::optional<uint64_t> process_bytes{};  // absent where the driver does not know the process
};

// Asks NVIDIA's management library, which is loaded by the first call and creates no context.
// Devices go by UUID, since NVML does not number them as CUDA does. Nothing without the library.
std::optional<GpuMemory> ReadGpuMemory(const std::string& uuid, pid_t process);

}  // namespace rankmem::relay
