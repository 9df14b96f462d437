#include "client/probe/torch/probe.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <c10/core/impl/LocalDispatchKeySet.h>

#include "client/probe/devices/cpu_hook.h"
#include "client/probe/devices/cuda_hook.h"
#include "client/probe/torch/annotation_hook.h"
#include "client/probe/torch/autograd_node.h"
#include "client/probe/torch/backward_pass.h"
#include "client/probe/torch/graph_watch.h"
#include "client/probe/torch/operator_hook.h"

namespace rankmem::probe {
namespace {

class RealLibtorch final : public Libtorch {
 public:
  BackwardPosition PositionInBackward() const override { return CurrentPosition(); }
  NodeFacts DescribeNode() const override { return FactsOf(*torch::autograd::get_current_node()); }
  std::string NodeName() const override { return torch::autograd::get_current_node()->name(); }
  bool IsRunning(const void* node) const override {
    return NodeIsRunning(*static_cast<const torch::autograd::Node*>(node));
  }
  bool FollowPass(Tracker& tracker) override { return FollowCurrentPass(tracker); }

  // An operator turns autograd off for all that it calls.
  bool InOperator() const override {
    return c10::impl::tls_is_dispatch_key_excluded(c10::DispatchKey::AutogradFunctionality);
  }
  bool GradModeIsOn() const override { return c10::GradMode::is_enabled(); }
  uint64_t ThreadId() const override { return at::RecordFunction::currentThreadId(); }
  uint64_t NextSequence() const override { return at::sequence_number::peek(); }

  void SetOperatorDetail(OperatorDetail detail) override {
    probe_lock.AssertHeld();
    ReportOperators(detail);
  }
};

Libtorch* InstallHooks(bool has_python) {
  if (!InstallCpuHook()) return nullptr;
  has_python ? ReportScriptedAnnotations() : ReportAllAnnotations();
  return new RealLibtorch;  // hooks run until the process is gone
}

std::unique_ptr<at::ObserverContext> OnNodeBegin(const at::RecordFunction& /*unused*/) {
  WithTracker([](Tracker& tracker, ThreadScopes& thread) { tracker.FollowBackward(thread); });
  return nullptr;
}

}  // namespace

bool Begin(const Interpreter* interpreter) {
  static Libtorch* const libtorch = InstallHooks(interpreter != nullptr);
  return libtorch != nullptr && BeginSession(*libtorch, interpreter);
}

void AttachInitializedCuda() {
  AttachCuda();
  if (SeesCudaAllocations()) return;
  [[maybe_unused]] static const at::CallbackHandle once = at::addGlobalCallback(
      at::RecordFunctionCallback(OnNodeBegin).scopes({at::RecordScope::BACKWARD_FUNCTION}));
}

void EndStep() {
  SampleCuda();
  WithTracker([nodes = CountKeptNodes()](Tracker& tracker, ThreadScopes&) {
    tracker.recorder().Report({.gauge = ring::Gauge::kGraphNodes, .value = nodes});
    tracker.recorder().census_trigger().NoteKeptNodes(nodes);
  });
  EndSessionStep();
}

void End() {
  SampleCuda();
  EndSession();
}

}  // namespace rankmem::probe
