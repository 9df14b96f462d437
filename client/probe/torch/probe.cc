#include "client/probe/torch/probe.h"

#include "client/probe/devices/cpu_hook.h"
#include "client/probe/devices/cuda_hook.h"
#include "client/probe/torch/graph_watch.h"
#include "client/probe/torch/scope_hooks.h"

namespace rankmem::probe {

bool Begin(const Interpreter* interpreter) {
  static Libtorch* const libtorch = InstallCpuHook() ? &InstallScopeHooks() : nullptr;
  return libtorch != nullptr && BeginSession(*libtorch, interpreter);
}

void EndStep() {
  SampleCuda();
  Report({.gauge = ring::Gauge::kGraphNodes, .value = CountKeptNodes()});
  EndSessionStep();
}

void End() {
  SampleCuda();
  EndSession();
}

}  // namespace rankmem::probe
