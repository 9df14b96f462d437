// The CUDA hook follows torch's CUDA caching allocator through a callback for its trace entries,
// and tells the Tracker of each allocation and free. The callback runs on the allocating thread,
// under the allocator's lock, and stays until the process ends.
//
// Any thread may call these functions, outside the probe's lock. Nothing here initialises CUDA or
// creates a context.
#pragma once

namespace rankmem::probe {

// Starts to follow the allocator, from what it holds now. Does nothing before the program has
// initialised CUDA, or if this session follows it already.
void AttachCuda();
// Returns whether it is followed allocation by allocation.
bool SeesCudaAllocations();

// Records the allocator's own totals for each device in use, and which devices have a context.
void SampleCuda();

}  // namespace rankmem::probe
