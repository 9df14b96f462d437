// This is the part of the probe's C interface that gives memory its names. rankmem/_probe.py calls
// it through ctypes, and the declarations there must match.

#include <cstddef>
#include <cstdint>

#include "client/probe/core/session.h"
#include "client/probe/cpython/python_interpreter.h"

namespace rankmem::probe {

#pragma GCC visibility push(default)
extern "C" {

uint32_t rankmem_flat_buffer_name(const Share* shares, size_t count) {
  return AskTracker([&](Tracker& tracker, ThreadScopes&) {
    return tracker.tensor_names().OfFlatBuffer({shares, count});
  });
}

void rankmem_begin_tag(ScopeHandle handle, const char* name, uint32_t column) {
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.BeginAnnotation(thread, handle, name, column);
  });
}

void rankmem_end_tag(ScopeHandle handle) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) { tracker.EndAnnotation(handle); });
}

void* rankmem_local_variables() { return LocalVariables(); }

}  // extern "C"
#pragma GCC visibility pop

}  // namespace rankmem::probe
