// Sees annotations, autograd nodes and operators, through RecordFunction callbacks. The first two
// are always on. Operators are the costly ones, and run at full speed until SetOperatorDetail asks
// for them.
#pragma once

namespace rankmem::probe {

// Call once; the callbacks stay for good.
void InstallScopeHooks();

}  // namespace rankmem::probe
