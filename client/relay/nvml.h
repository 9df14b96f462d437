// ReadGpuMemory asks NVML, NVIDIA's management library, how full a GPU is. That includes what
// torch's allocator does not know of, such as CUDA contexts and other processes.
//
// The first call loads the library, which stays loaded and creates no CUDA context. A call can hang
// in the driver, so only the Sampler's background thread makes it (see sampler.h).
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

// Returns nothing if the library or the GPU is absent. A GPU is named by its UUID, since NVML does
// not number them as CUDA does.
std::optional<GpuMemory> ReadGpuMemory(const std::string& uuid, pid_t process);

}  // namespace rankmem::relay
