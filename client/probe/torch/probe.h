// The probe is the part of rankmem that runs inside a training process and records its allocations.
// These functions connect its core (core/session.h) to torch's allocators and to autograd. The
// Python package and the C++ client both call them, from any thread.
#pragma once

#include "client/probe/core/session.h"

namespace rankmem::probe {

// Installs the hooks, the first time, and begins a session. `interpreter` is null in a program
// without Python. Returns false if there is a session already, or after a warning.
bool Begin(const Interpreter* interpreter) RANKMEM_EXCLUDES(probe_lock);

// Call this once the program has initialised CUDA. Backward passes are noticed by their
// allocations, so if those on a GPU cannot be seen, autograd has to report each node from now on.
void AttachInitializedCuda() RANKMEM_EXCLUDES(probe_lock);

// Records the CUDA allocator's totals and the size of the kept autograd graphs, and ends the step.
void EndStep() RANKMEM_EXCLUDES(probe_lock);

// Records the CUDA allocator's totals, and ends the session.
void End() RANKMEM_EXCLUDES(probe_lock);

}  // namespace rankmem::probe
