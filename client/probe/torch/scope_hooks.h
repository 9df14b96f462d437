// The scope hooks tell the Tracker when a thread enters or leaves a `record_function` annotation,
// an autograd node or an operator. They are RecordFunction callbacks, which torch owns and runs on
// that thread.
//
// The first two kinds are always reported. Reporting operators is costly, so their callback exists
// only while SetOperatorDetail asks for it.
#pragma once

#include "client/probe/core/libtorch.h"

namespace rankmem::probe {

// Call this once. The callbacks and the result last as long as the process.
Libtorch& InstallScopeHooks();

}  // namespace rankmem::probe
