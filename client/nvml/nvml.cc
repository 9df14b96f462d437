#include "client/nvml/nvml.h"

#include <dlfcn.h>

#include <algorithm>
#include <string_view>

namespace rankmem::nvml {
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
  std::optional<GpuMemory> Read(const std::string& uuid) const {
    void* device = nullptr;
    const auto find = [&](const char* prefix) {
      return find_device_((prefix + uuid).c_str(), &device) == kSuccess;
    };
    MemoryInfo memory{};
    if (!usable_ || !(find("GPU-") || find("MIG-")) || get_memory_(device, &memory) != kSuccess)
      return std::nullopt;
    return GpuMemory{memory.total, memory.used, memory.free, ProcessesOn(device)};
  }

 private:
  template <typename Function>
  Function* Find(const char* name) const {
    return library_ ? reinterpret_cast<Function*>(dlsym(library_, name)) : nullptr;
  }

  std::vector<Process> ProcessesOn(void* device) const {
    constexpr unsigned kMaxProcesses = 1024;
    std::vector<ProcessInfo> listed(kMaxProcesses);
    unsigned count = kMaxProcesses;
    if (!get_processes_ || get_processes_(device, &count, listed.data()) != kSuccess) return {};
    listed.resize(count);
    std::vector<Process> processes;
    for (const ProcessInfo& info : listed) {
      if (info.used != 0 && info.used != kNotAvailable)
        processes.push_back({static_cast<pid_t>(info.pid), info.used});
    }
    return processes;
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

std::optional<uint64_t> GpuMemory::BytesOf(pid_t process) const {
  const auto found = std::ranges::find(processes, process, &Process::pid);
  return found == processes.end() ? std::nullopt : std::optional(found->bytes);
}

std::string UuidText(const Uuid& uuid) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (size_t index = 0; index < uuid.size(); ++index) {
    if (index >= 4 && index <= 10 && index % 2 == 0) text += '-';
    text += {kDigits[uuid[index] >> 4U], kDigits[uuid[index] & 15U]};
  }
  return text;
}

std::optional<GpuMemory> ReadGpuMemory(const std::string& uuid) {
  static const Nvml library;
  return library.Read(uuid);
}

}  // namespace rankmem::nvml
