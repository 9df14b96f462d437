// This file has the constant table of the GPU models that can be simulated. The command line and
// the simulator both read it, from any thread. Adding a model takes one row.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace rankmem::simulator {

inline constexpr uint64_t kMebibyte = uint64_t{1} << 20U;

struct GpuModel {
  std::string_view name;     // as `--gpu` takes it
  std::string_view product;  // as the driver reports it
  // torch reports this as `total_memory` on Linux. It is less than the nominal size, and differs
  // by a few tenths of a percent between versions of the driver.
  uint64_t capacity_mebibytes;
  int compute_capability;  // 86 stands for 8.6
  // torch chooses kernels by the following, and so the sizes of their scratch tensors.
  int multiprocessors;
  int threads_per_multiprocessor;
  int blocks_per_multiprocessor;
  int shared_kibibytes_per_multiprocessor;
  int l2_cache_mebibytes;
};

// clang-format off
inline constexpr std::array kGpuModels = {
    GpuModel{"A100-40",  "NVIDIA A100-SXM4-40GB",    40'441,  80, 108, 2048, 32, 164,  40},
    GpuModel{"A100-80",  "NVIDIA A100-SXM4-80GB",    81'050,  80, 108, 2048, 32, 164,  40},
    GpuModel{"H100",     "NVIDIA H100 80GB HBM3",    81'079,  90, 132, 2048, 32, 228,  50},
    GpuModel{"H200",     "NVIDIA H200",             143'156,  90, 132, 2048, 32, 228,  60},
    GpuModel{"B200",     "NVIDIA B200",             182'630, 100, 148, 2048, 32, 228, 126},
    GpuModel{"L4",       "NVIDIA L4",                22'565,  89,  58, 1536, 24, 100,  48},
    GpuModel{"RTX-3090", "NVIDIA GeForce RTX 3090",  24'259,  86,  82, 1536, 16, 100,   6},
    GpuModel{"RTX-4090", "NVIDIA GeForce RTX 4090",  24'207,  89, 128, 1536, 24, 100,  72},
};
// clang-format on

inline constexpr std::string_view kDefaultGpuModel = "H100";

// Finds a model by its name or its product's name, or returns null. Case, punctuation and a final
// "GB" do not matter, so `a100_80gb` and `rtx4090` are found.
const GpuModel* FindGpuModel(std::string_view name);

}  // namespace rankmem::simulator
