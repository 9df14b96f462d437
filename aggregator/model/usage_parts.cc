#include "aggregator/model/usage_parts.h"

#include <algorithm>

namespace rankmem {

std::vector<UsagePart> PartsOf(const v1::HostUsage& usage) {
  return {{"tensors", usage.tensor_bytes()},
          {"pinned", IfKnown(usage.has_pinned_bytes(), usage.pinned_bytes())},
          {"rest", IfKnown(usage.has_rest_bytes(), usage.rest_bytes())},
          {"workers", IfKnown(usage.has_workers_bytes(), usage.workers_bytes())}};
}

std::vector<UsagePart> PartsOf(const v1::GpuUsage& usage) {
  std::vector<UsagePart> parts = {
      {"tensors", usage.tensor_bytes()},
      {"rounding", IfKnown(usage.has_rounding_bytes(), usage.rounding_bytes())},
      {"free_cache", IfKnown(usage.has_free_cache_bytes(), usage.free_cache_bytes())},
      {"nccl", IfKnown(usage.has_nccl_bytes(), usage.nccl_bytes())},
      {"remainder", IfKnown(usage.has_remainder_bytes(), usage.remainder_bytes())},
      {"other_processes",
       IfKnown(usage.has_other_processes_bytes(), usage.other_processes_bytes())}};
  if (usage.private_pool_bytes() > 0)
    parts.insert(parts.begin() + 3, {"free_in_pools", usage.free_in_pools_bytes()});
  if (usage.has_device_wide_bytes()) parts.push_back({"device_wide", usage.device_wide_bytes()});
  parts.push_back({"free", IfKnown(usage.has_free_bytes(), usage.free_bytes())});
  return parts;
}

std::optional<uint64_t> HeadroomOf(const v1::Step& step) {
  const v1::HostUsage& host = step.host_usage();
  const v1::GpuUsage& gpu = step.gpu_usage();
  uint64_t unused_bytes = 0;
  uint64_t above_end_bytes = step.peak_bytes() - step.end_bytes();
  if (gpu.has_capacity_bytes()) {
    // What the free cache cannot have served was in the private pools, as far as they have room.
    const uint64_t beyond_cache =
        above_end_bytes - std::min(above_end_bytes, gpu.free_cache_bytes());
    above_end_bytes -= std::min(beyond_cache, gpu.free_in_pools_bytes());
    unused_bytes = gpu.free_bytes() + gpu.free_cache_bytes();
  } else if (host.has_limit_bytes() && host.has_limit_used_bytes()) {
    unused_bytes = host.limit_bytes() - std::min(host.limit_bytes(), host.limit_used_bytes());
  } else {
    return std::nullopt;
  }
  return unused_bytes - std::min(unused_bytes, above_end_bytes);
}

}  // namespace rankmem
