// The usage table says how many bytes each process of the job holds on each simulated GPU.
//
// It is a file in the job's folder that all processes map, so those that share a GPU compete for
// it, and NVML sees them from outside. A process keeps a lock on its row of the file. The kernel
// drops that lock however the process ends, which gives its memory back, as a real driver does.
//
// Any thread may call these functions. A `gpu` here is a physical index, whatever
// CUDA_VISIBLE_DEVICES says.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <vector>

namespace rankmem::simulator {

struct ProcessMemory {
  pid_t process;
  uint64_t bytes;
};

// Takes `bytes` for this process, or returns false if the GPU does not have that many free.
bool TakeGpuBytes(int gpu, uint64_t bytes);
void ReturnGpuBytes(int gpu, uint64_t bytes);

std::vector<ProcessMemory> ProcessesOn(int gpu);
uint64_t UsedBytes(int gpu);

// Returns whether `process` has taken memory on some GPU, and has not ended since.
bool IsUsingGpus(pid_t process);

}  // namespace rankmem::simulator
