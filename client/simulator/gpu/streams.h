// These functions simulate CUDA's streams and events, and the capture of CUDA graphs. The program
// owns the streams and events that it creates, and any thread may use them.
//
// Work has its effect as soon as it is launched. What is simulated here is when the host may learn
// that it is finished, since that decides when torch reuses a block that two streams have used. By
// default every event is finished at once. With RANKMEM_SIMULATED_EVENTS=late, an event is finished
// only when the host has waited for it or for something after it, or when the host has launched
// nothing for half a second. A real GPU lies between the two.
//
// In both cases, an event that follows a NCCL operation also needs the other ranks to have launched
// theirs. That is how a barrier comes to wait.
#pragma once

#include <cstdint>
#include <memory>

#include "client/simulator/gpu/message_log.h"

// CUDA's handles of streams and events point to these.
struct CUstream_st;  // NOLINT(readability-identifier-naming)
struct CUevent_st;   // NOLINT(readability-identifier-naming)

namespace rankmem::simulator {

// Null, `cudaStreamLegacy` and `cudaStreamPerThread` all stand for the current device's default.
using Stream = CUstream_st*;
using Event = CUevent_st*;

// Stands for the launch of any kernel.
void LaunchKernel();

Stream CreateStream(int priority);
void DestroyStream(Stream stream);
int PriorityOf(Stream stream);

Event CreateEvent();
void DestroyEvent(Event event);
void RecordEvent(Event event, Stream stream);

// These make what is launched on `stream` from now on depend on an event, or on another rank's
// message.
void WaitForEvent(Stream stream, Event event);
void WaitForMessage(Stream stream, const std::shared_ptr<MessageLog>& log, uint64_t number);

Progress ProgressOf(Event event);
Progress ProgressOf(Stream stream);

// These make the host wait. They return false if a rank that it waits for has ended.
bool Synchronize(Event event);
bool Synchronize(Stream stream);
bool SynchronizeDevice(int device);

// A stream is part of a capture if it began it, or has waited for an event of a stream that is.
void BeginCapture(Stream stream);
void EndCapture(Stream stream);
// Returns 0 for a stream that is not being captured.
uint64_t CaptureId(Stream stream);

}  // namespace rankmem::simulator
