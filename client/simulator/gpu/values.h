// These functions keep the little that is known of the contents of simulated device memory. That
// state belongs to the process, and any thread may call them.
//
// Kernels compute nothing here, so the only known bytes are those that were copied to the device,
// set, or received from another rank. The simulator cannot see which memory a kernel would write.
// Every launch therefore makes all bytes unknown, and no value can go stale:
//
//   x = torch.tensor([7]).cuda()
//   x.item()    # 7
//   y = x + 1   # a kernel
//   y.item()    # 0, and counted as a blind read; so is x.item() from now on
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "client/simulator/gpu/memory.h"

namespace rankmem::simulator {

// A larger copy or message is unknown. So are the oldest, once four times this has been written.
inline constexpr uint64_t kMaxKnownBytes = uint64_t{32} << 20U;

// A Value has a range's bytes, or nothing if any of them is unknown.
using Value = std::optional<std::string>;

// Copies between any two of host and device. Where unknown bytes reach the host, they are zeros,
// and the copy is counted as a blind read.
void CopyMemory(void* destination, const void* source, uint64_t bytes);
void SetMemory(void* destination, char byte, uint64_t bytes);

// Reads a range for the simulator's own use, which is never a blind read. This may wait for the
// ranks that the range's value comes from.
Value ReadValue(Address address, uint64_t bytes);
// Gives a range the value that `receive` returns. That is called when the range is first read, if
// ever, so a rank that receives from others need not wait for them.
void PromiseValue(Address address, uint64_t bytes, std::function<Value()> receive);

void ForgetValues(Address address, uint64_t bytes);
void ForgetAllValues();

}  // namespace rankmem::simulator
