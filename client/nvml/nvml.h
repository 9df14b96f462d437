// ReadGpuMemory asks NVML, NVIDIA's management library, how full a GPU is. That includes what
// torch's allocator does not know of, such as CUDA contexts and other processes.
//
// The first call loads the library, which stays loaded and creates no CUDA context. A call can hang
// in the driver, so the relay makes it on a background thread (see relay/sampler.h), and the probe
// only when memory has run out. The probe is compiled with these files, so they need nothing but
// the standard library.
#pragma once

#include <sys/types.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace rankmem::nvml {

using Uuid = std::array<uint8_t, 16>;

struct Process {
  pid_t pid = 0;
  uint64_t bytes = 0;
};

struct GpuMemory {
  uint64_t capacity_bytes = 0;
  uint64_t used_bytes = 0;
  uint64_t free_bytes = 0;
  // These are the processes whose size the driver knows. In a container they may have the host's
  // process ids, or be missing.
  std::vector<Process> processes{};

  std::optional<uint64_t> BytesOf(pid_t process) const;
};

// Returns text in the form of `8-4-4-4-12` hexadecimal digits.
std::string UuidText(const Uuid& uuid);

// Returns nothing if the library or the GPU is absent. A GPU is named by its UUID, since NVML does
// not number them as CUDA does.
std::optional<GpuMemory> ReadGpuMemory(const std::string& uuid);

}  // namespace rankmem::nvml
