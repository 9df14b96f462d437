// The operator hook tells the Tracker when a thread enters or leaves an operator. It is a
// RecordFunction callback, which torch runs on that thread. That is costly, so the callback exists
// only while it is asked for.
#pragma once

#include "client/probe/core/session.h"

namespace rankmem::probe {

// Applies to all threads.
void ReportOperators(OperatorDetail detail) RANKMEM_REQUIRES(probe_lock);

}  // namespace rankmem::probe
