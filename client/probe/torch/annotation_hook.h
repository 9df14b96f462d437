// The annotation hook tells the Tracker when a thread enters or leaves a `record_function`
// annotation. It is a RecordFunction callback, which torch runs on that thread. Call one of these
// functions once; the hook lasts as long as the process.
#pragma once

namespace rankmem::probe {

// Reports the annotations that torch's operators for them begin, as all those in Python and
// TorchScript do. The callback exists only during those operators, and so costs nothing elsewhere.
void ReportScriptedAnnotations();
// Reports those of C++ code too. This slows every autograd node down; see autograd_node.h.
void ReportAllAnnotations();

}  // namespace rankmem::probe
