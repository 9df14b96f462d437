#pragma once

#include "client/probe/core/capture.h"
#include "client/probe/core/interpreter.h"

namespace rankmem::probe {

// The interpreter of this process. The arguments are Python objects that the caller keeps alive:
// the code of `Module.__call__`, the code that enters autograd's engine, and a function that scans.
const Interpreter& PythonInterpreter(void* module_call, void* run_backward, void* scan);

// A new list of those in the list `objects` that are of one of the tuple `types`; null after an
// error. Unlike `isinstance`, it runs no property of a proxy. It needs the GIL.
void* InstancesAmong(void* objects, void* types);

// Returns a new tuple with the fields of `Capture` in rankmem/_probe.py, or null after an error. It
// needs the GIL.
void* ToPython(const Capture::Result& capture);

}  // namespace rankmem::probe
