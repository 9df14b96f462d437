// Sees annotations, autograd nodes and operators, through RecordFunction callbacks. The first two
// are always on. Operators are the costly ones, and run at full speed until SetOperatorDetail asks
// for them.
#pragma once

#include "client/probe/core/libtorch.h"

namespace rankmem::probe {

// Call this once. The callbacks and the result last as long as the process.
Libtorch& InstallScopeHooks();

}  // namespace rankmem::probe
