// ReportCudaContexts tells the relay which GPUs this process has a CUDA context on, so that the
// relay can ask the driver about them. It runs at the end of each step, on the thread that ends the
// step and outside the probe's lock.
#pragma once

namespace rankmem::probe {

// Reports the UUID of each GPU on which this process has a context, and creates none. Call it only
// once the program has initialised CUDA.
void ReportCudaContexts();

}  // namespace rankmem::probe
