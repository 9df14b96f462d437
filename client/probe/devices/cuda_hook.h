// Sees the CUDA caching allocator's work, through its trace. Nothing here initialises CUDA or
// creates a context.
#pragma once

namespace rankmem::probe {

// Starts to follow the allocator, from what it holds now. Does nothing before the program has
// initialised CUDA, or if this recording follows it already.
void AttachCuda();

// Records the allocator's own totals for each device in use, and which devices have a context.
void SampleCuda();

}  // namespace rankmem::probe
