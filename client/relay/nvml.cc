#include "client/relay/nvml.h"

#include <dlfcn.h>

#include <utility>
#include <vector>

namespace rankmem::relay {
namespace {

// These are the parts of NVML's ABI that are used here. The tests compare them with NVIDIA's
// header.
constexpr int kSuccess = 0;
constexpr uint64_t kNotAvailable = UINT64_MAX;
struct MemoryInfo {
  uint64_t total;
  uint64_t free;
  uint64_t used;
};
struct ProcessInfo {
  uint32_t pid;
  uint64_t used;
  uint32_t gpu_instance;
  uint32_t compute_instance;
};

class Nvml {
 public:
  std::optional<GpuMemory> Read(const std::string& uuid, pid_t process) const {
    void* device = nullptr;
    const auto find = [&](const char* prefix) {
      return find_device_((prefix + uuid).c_str(), &device) == kSuccess;
    };
    MemoryInfo memory{};
    if (!usable_ || !(find("GPU-") || find("MIG-")) || get_memory_(device, &memory) != kSuccess)
      return std::nullopt;
    return GpuMemory{memory.total, memory.used, BytesOf(device, process)};
  }

 private:
  template <typename Function>
  Function* Find(const char* name) const {
    return library_ ? reinterpret_cast<Function*>(dlsym(library_, name)) : nullptr;
  }

  // In a container the list may have the host's process ids, or sizes of 0.
  std::optional<uint64_t> BytesOf(void* device, pid_t process) const {
    constexpr unsigned kMaxProcesses = 1024;
    std::vector<ProcessInfo> processes(kMaxProcesses);
    unsigned count = kMaxProcesses;
    if (!get_processes_ || get_processes_(device, &count, processes.data()) != kSuccess)
      return std::nullopt;
    processes.resize(count);
    for (const ProcessInfo& info : processes) {
      if (std::cmp_equal(info.pid, process) && info.used != 0 && info.used != kNotAvailable)
        return info.used;
    }
    return std::nullopt;
  }

  void* library_ = dlopen("libnvidia-ml.so.1", RTLD_LAZY);
  int (*initialise_)() = Find<int()>("nvmlInit_v2");
  int (*find_device_)(const char*,
                      void**) = Find<int(const char*, void**)>("nvmlDeviceGetHandleByUUID");
  int (*get_memory_)(void*, MemoryInfo*) = Find<int(void*, MemoryInfo*)>("nvmlDeviceGetMemoryInfo");
  int (*get_processes_)(void*, unsigned*, ProcessInfo*) =
      Find<int(void*, unsigned*, ProcessInfo*)>("nvmlDeviceGetComputeRunningProcesses_v3");
  bool usable_ = initialise_ && find_device_ && get_memory_ && initialise_() == kSuccess;
};

}  // namespace

std::optional<GpuMemory> ReadGpuMemory(const std::string& uuid, pid_t process) {
  static const Nvml nvml;
  return nvml.Read(uuid, process);
}

}  // namespace rankmem::relay
