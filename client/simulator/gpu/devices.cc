#include "client/simulator/gpu/devices.h"

#include <algorithm>
#include <bitset>
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <ranges>
#include <vector>

#include "client/simulator/gpu/usage_table.h"
#include "client/simulator/job/process_state.h"
#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

std::string Hex(int byte) {
  std::array<char, 3> digits{};
  std::snprintf(digits.data(), digits.size(), "%02x", static_cast<unsigned char>(byte));
  return digits.data();
}

// An entry of CUDA_VISIBLE_DEVICES is an index, or the beginning of a UUID.
std::optional<int> GpuNamed(std::string entry) {
  std::erase(entry, ' ');
  for (int gpu = 0; gpu < JobSettings().gpus; ++gpu) {
    const bool is_uuid = entry.starts_with("GPU-") && GpuUuidText(gpu).starts_with(entry);
    if (is_uuid || entry == std::to_string(gpu)) return gpu;
  }
  return std::nullopt;
}

std::vector<int> VisibleGpus() {
  std::vector<int> gpus;
  const char* list = std::getenv("CUDA_VISIBLE_DEVICES");
  if (!list) {
    gpus.resize(JobSettings().gpus);
    std::iota(gpus.begin(), gpus.end(), 0);
    return gpus;
  }
  for (const auto entry : std::views::split(std::string_view(list), ',')) {
    const std::optional<int> gpu = GpuNamed({entry.begin(), entry.end()});
    if (!gpu) break;  // CUDA keeps those before an invalid entry, and none if one is repeated
    if (std::ranges::count(gpus, *gpu) > 0) return {};
    gpus.push_back(*gpu);
  }
  return gpus;
}

class Devices {
 public:
  const std::vector<int>& gpus() {
    if (!gpus_) gpus_ = VisibleGpus();
    return *gpus_;
  }

  std::bitset<kMaxGpus> contexts;

 private:
  std::optional<std::vector<int>> gpus_;
};

}  // namespace

std::string GpuName() { return std::string(JobSettings().model->product) + " (simulated)"; }

std::array<char, 16> GpuUuid(int gpu) {
  return {static_cast<char>(gpu), 's', 'i', 'm', 'u', 'l', 'a', 't', 'e', 'd'};
}

std::string GpuUuidText(int gpu) {
  std::string text = "GPU";
  for (int index = 0; const char byte : GpuUuid(gpu)) {
    if (index == 0 || (index % 2 == 0 && index >= 4 && index <= 10)) text += '-';
    text += Hex(byte);
    ++index;
  }
  return text;
}

int PciBus(int gpu) { return gpu + 1; }

std::string PciAddress(int gpu) { return "0000:" + Hex(PciBus(gpu)) + ":00.0"; }

int DeviceCount() { return static_cast<int>(ProcessState<Devices>()->gpus().size()); }

bool IsDevice(int device) { return device >= 0 && device < DeviceCount(); }

int GpuOf(int device) { return ProcessState<Devices>()->gpus()[device]; }

bool HasContext(int device) { return ProcessState<Devices>()->contexts[device]; }

bool OpenContext(int device) {
  if (!IsDevice(device)) return false;
  ProcessState<Devices> devices;
  if (!devices->contexts[device])
    devices->contexts[device] = TakeGpuBytes(devices->gpus()[device], JobSettings().context_bytes);
  return devices->contexts[device];
}

std::optional<int>& ThreadDevice() {
  thread_local std::optional<int> device;
  return device;
}

bool UseCurrentDevice() {
  if (!OpenContext(CurrentDevice())) return false;
  ThreadDevice() = CurrentDevice();
  return true;
}

}  // namespace rankmem::simulator
