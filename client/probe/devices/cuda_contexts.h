#pragma once

namespace rankmem::probe {

// Reports the UUID of each GPU on which this process has a context, and creates none. Call it only
// once the program has initialised CUDA.
void ReportCudaContexts();

}  // namespace rankmem::probe
