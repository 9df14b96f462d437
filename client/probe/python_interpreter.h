#pragma once

#include "client/probe/interpreter.h"

namespace rankmem::probe {

// The interpreter of this process. The arguments are Python objects that the caller keeps alive:
// the code of `Module.__call__`, the code that enters autograd's engine, and a function that scans.
const Interpreter& PythonInterpreter(void* module_call, void* run_backward, void* scan);

}  // namespace rankmem::probe
