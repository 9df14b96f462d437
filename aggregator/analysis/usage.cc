#include "aggregator/analysis/usage.h"

#include <algorithm>

namespace rankmem {
namespace {

void DescribeHost(const v1::HostReading& host, uint64_t tensor_bytes, v1::HostUsage& usage) {
  usage.set_tensor_bytes(tensor_bytes);
  usage.set_workers(host.workers());
  usage.set_cgroup_limit(host.cgroup_limit());
  usage.set_surveys(host.surveys());
  usage.set_graph_nodes(host.graph_nodes());
  if (host.has_pinned_bytes()) usage.set_pinned_bytes(host.pinned_bytes());
  if (host.has_process_bytes()) usage.set_process_bytes(host.process_bytes());
  if (host.has_anonymous_bytes()) usage.set_anonymous_bytes(host.anonymous_bytes());
  if (host.has_workers_bytes()) usage.set_workers_bytes(host.workers_bytes());
  if (host.has_limit_bytes()) usage.set_limit_bytes(host.limit_bytes());
  if (host.has_limit_used_bytes()) usage.set_limit_used_bytes(host.limit_used_bytes());
  const uint64_t named_bytes = tensor_bytes + host.pinned_bytes();
  if (host.has_process_bytes() && host.process_bytes() >= named_bytes)
    usage.set_rest_bytes(host.process_bytes() - named_bytes);
}

// Remaining splits a total into parts. The driver is read a moment before the allocator, so a part
// can be larger than what is left. Such a part is cut down, so that the parts still add up.
class Remaining {
 public:
  explicit Remaining(uint64_t bytes) : bytes_(bytes) {}

  uint64_t Take(uint64_t bytes) {
    const uint64_t taken = std::min(bytes, bytes_);
    bytes_ -= taken;
    return taken;
  }
  uint64_t bytes() const { return bytes_; }

 private:
  uint64_t bytes_;
};

void DescribeOutside(const v1::GpuReading& gpu, uint64_t reserved_bytes, v1::GpuUsage& usage) {
  if (gpu.has_nccl_bytes()) usage.set_nccl_bytes(gpu.nccl_bytes());
  if (!gpu.has_capacity_bytes()) return;
  if (gpu.capacity_bytes() < reserved_bytes) {
    usage.set_beyond_capacity_bytes(reserved_bytes - gpu.capacity_bytes());
    return;
  }
  if (!gpu.has_outside_allocator_bytes()) return;

  Remaining device(gpu.capacity_bytes() - reserved_bytes);
  Remaining outside(device.Take(gpu.outside_allocator_bytes()));
  usage.set_capacity_bytes(gpu.capacity_bytes());
  usage.set_free_bytes(device.bytes());
  if (gpu.has_nccl_bytes()) usage.set_nccl_bytes(outside.Take(gpu.nccl_bytes()));
  if (gpu.has_other_processes_bytes()) {
    usage.set_other_processes_bytes(outside.Take(gpu.other_processes_bytes()));
    usage.set_remainder_bytes(outside.bytes());
  } else {
    usage.set_device_wide_bytes(outside.bytes());
  }
}

void DescribeGpu(const v1::GpuReading& gpu, std::optional<uint64_t> reserved_bytes,
                 uint64_t tensor_bytes, v1::GpuUsage& usage) {
  usage.set_tensor_bytes(tensor_bytes);
  usage.set_uuid(gpu.uuid());
  usage.set_allocator_retries(gpu.allocator_retries());
  usage.set_expandable_segments(gpu.expandable_segments());
  usage.set_private_pool_bytes(gpu.private_pool_bytes());
  // The allocator looks for its largest block in the private pools too.
  if (gpu.has_largest_free_block_bytes() &&
      (gpu.private_pool_bytes() == 0 || gpu.largest_free_block_bytes() > gpu.private_pool_bytes()))
    usage.set_largest_free_block_bytes(gpu.largest_free_block_bytes());

  const uint64_t held_bytes = std::max(reserved_bytes.value_or(0), tensor_bytes);
  if (reserved_bytes && gpu.has_active_bytes()) {
    const uint64_t active_bytes = std::clamp(gpu.active_bytes(), tensor_bytes, held_bytes);
    usage.set_rounding_bytes(active_bytes - tensor_bytes);
    Remaining unused(held_bytes - active_bytes);
    usage.set_free_in_pools_bytes(unused.Take(gpu.free_in_pools_bytes()));
    usage.set_free_cache_bytes(unused.bytes());
  } else if (held_bytes > tensor_bytes) {
    usage.set_free_cache_bytes(held_bytes - tensor_bytes);  // with the rounding
  }
  DescribeOutside(gpu, held_bytes, usage);
}

}  // namespace

void AddUsage(const Chunk& chunk, Device device, v1::Step& step) {
  if (device == kCpu) {
    if (chunk.readings.has_host())
      DescribeHost(chunk.readings.host(), step.end_bytes(), *step.mutable_host_usage());
    return;
  }
  const auto& gpus = chunk.readings.gpus();
  const auto gpu = std::ranges::find_if(
      gpus, [&](const v1::GpuReading& reading) { return reading.index() + 1 == device; });
  if (gpu == gpus.end()) return;
  const auto facts = chunk.devices.find(device);
  DescribeGpu(*gpu, facts == chunk.devices.end() ? std::nullopt : facts->second.reserved_bytes,
              step.end_bytes(), *step.mutable_gpu_usage());
}

}  // namespace rankmem
