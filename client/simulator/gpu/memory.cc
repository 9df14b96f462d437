#include "client/simulator/gpu/memory.h"

#include <algorithm>
#include <array>
#include <map>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/gpu/usage_table.h"
#include "client/simulator/gpu/values.h"
#include "client/simulator/job/process_state.h"
#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

// Device n has the addresses from (n + 1) * kDeviceSpan on.
constexpr uint64_t kDeviceSpan = uint64_t{1} << 48U;
constexpr uint64_t kPoolStepBytes = 32 * kMebibyte;

uint64_t RoundUp(uint64_t bytes, uint64_t unit) { return (bytes + unit - 1) / unit * unit; }

struct Block {
  enum class Source : uint8_t { kNothing, kDevice, kPool };
  uint64_t bytes;
  Source source;
};

struct Memory {
  // torch's allocator chooses between free blocks of one size by their addresses, so the order of
  // addresses moves its reserve a little. They ascend, as in the recordings of a real GPU, and
  // begin again at the bottom when they run out.
  Address Place(int device, Block block) {
    const Address bottom = (device + 1) * kDeviceSpan;
    const uint64_t span = RoundUp(std::max<uint64_t>(block.bytes, 1), kPageBytes);
    Address address = std::max(next[device], bottom);
    if (address + span > bottom + kDeviceSpan) address = bottom;
    for (auto other = blocks.lower_bound(address);
         other != blocks.end() && other->first < address + span; ++other) {
      address = RoundUp(other->first + other->second.bytes + 1, kPageBytes);
    }
    next[device] = address + span;
    blocks[address] = block;
    return address;
  }

  std::map<Address, Block> blocks;
  std::array<Address, kMaxGpus> next{};
  std::array<PoolUsage, kMaxGpus> pools{};
  std::map<Address, uint64_t> pinned_bytes;
};

// The driver packs small allocations into pages, and gives each large one whole pages.
uint64_t Footprint(uint64_t bytes) { return RoundUp(bytes, bytes > kMebibyte ? kPageBytes : 512); }

}  // namespace

std::optional<int> DeviceOf(Address address) {
  const uint64_t slot = address / kDeviceSpan;
  if (slot == 0 || slot > kMaxGpus) return std::nullopt;
  return static_cast<int>(slot) - 1;
}

bool TakeMemory(int device, uint64_t bytes) {
  return OpenContext(device) && TakeGpuBytes(GpuOf(device), bytes);
}

void ReturnMemory(int device, uint64_t bytes) { ReturnGpuBytes(GpuOf(device), bytes); }

Address ReserveAddresses(int device, uint64_t bytes) {
  return ProcessState<Memory>()->Place(device, {bytes, Block::Source::kNothing});
}

std::optional<Address> Allocate(int device, uint64_t bytes) {
  if (bytes >= kDeviceSpan || !TakeMemory(device, Footprint(bytes))) return std::nullopt;
  return ProcessState<Memory>()->Place(device, {bytes, Block::Source::kDevice});
}

std::optional<Address> AllocateFromPool(int device, uint64_t bytes) {
  ProcessState<Memory> memory;
  PoolUsage& pool = memory->pools[device];
  const uint64_t growth = ReservedByPool(pool.used_bytes + bytes) - ReservedByPool(pool.used_bytes);
  if (bytes >= kDeviceSpan || !TakeMemory(device, growth)) return std::nullopt;
  pool.used_bytes += bytes;
  pool.peak_used_bytes = std::max(pool.peak_used_bytes, pool.used_bytes);
  return memory->Place(device, {bytes, Block::Source::kPool});
}

bool Free(Address address) {
  ProcessState<Memory> memory;
  const auto entry = memory->blocks.extract(address);
  const std::optional<int> device = DeviceOf(address);
  if (!entry || !device) return false;
  const auto [bytes, source] = entry.mapped();
  if (source == Block::Source::kDevice) ReturnMemory(*device, Footprint(bytes));
  if (source == Block::Source::kPool) {
    uint64_t& used = memory->pools[*device].used_bytes;
    ReturnMemory(*device, ReservedByPool(used) - ReservedByPool(used - bytes));
    used -= bytes;
  }
  ForgetValues(address, bytes);
  return true;
}

PoolUsage UsageOfPool(int device) { return ProcessState<Memory>()->pools[device]; }

void ResetPeakOfPool(int device) {
  ProcessState<Memory> memory;
  memory->pools[device].peak_used_bytes = memory->pools[device].used_bytes;
}

uint64_t ReservedByPool(uint64_t used_bytes) { return RoundUp(used_bytes, kPoolStepBytes); }

void Pin(const void* start, uint64_t bytes) {
  ProcessState<Memory>()->pinned_bytes[AddressOf(start)] = bytes;
}

std::optional<uint64_t> Unpin(const void* start) {
  const auto entry = ProcessState<Memory>()->pinned_bytes.extract(AddressOf(start));
  return entry ? std::optional(entry.mapped()) : std::nullopt;
}

bool IsPinned(const void* pointer) {
  ProcessState<Memory> memory;
  auto range = memory->pinned_bytes.upper_bound(AddressOf(pointer));
  if (range == memory->pinned_bytes.begin()) return false;
  --range;
  return AddressOf(pointer) < range->first + range->second;
}

}  // namespace rankmem::simulator
