#include "client/probe/torch/scope_hooks.h"

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>
#include <c10/core/GradMode.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include "client/probe/core/session.h"
#include "client/probe/torch/graph_watch.h"
#include "client/probe/torch/tensor_memory.h"

#ifndef NDEBUG
#error "RecordFunction's layout depends on NDEBUG, which torch's builds define"
#endif

namespace rankmem::probe {
namespace {

using Context = std::unique_ptr<at::ObserverContext>;
using Operands = c10::SmallVector<Operand, 8>;

Context OnAnnotationBegin(const at::RecordFunction& scope) {
  // An asynchronous scope, such as a collective's, does not enclose what its thread does next.
  if (scope.isAsync()) return nullptr;
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.BeginAnnotation(thread, &scope, scope.name());
  });
  return nullptr;
}

void OnAnnotationEnd(const at::RecordFunction& scope) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) { tracker.EndAnnotation(&scope); });
}

Context OnNodeBegin(const at::RecordFunction& scope) {
  std::optional<NodeNumber> number;
  if (scope.seqNr() >= 0) number = {scope.forwardThreadId(), static_cast<uint64_t>(scope.seqNr())};
  NoteRunningNode();
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.BeginNode(thread, &scope, scope.name(), number);
  });
  return nullptr;
}

void NoteAccumulatedGradient() {
  const auto node = torch::autograd::get_current_node();
  const auto* accumulator = dynamic_cast<const torch::autograd::AccumulateGrad*>(node.get());
  if (!accumulator) return;
  const c10::TensorImpl& leaf = *accumulator->variable.unsafeGetTensorImpl();
  if (!leaf.autograd_meta() || !leaf.autograd_meta()->grad().defined()) return;
  const auto leaf_storages = StoragesOf(leaf);
  const void* leaf_address = leaf_storages.empty() ? nullptr : AddressOf(*leaf_storages[0]);
  const auto gradients = StoragesOf(*leaf.autograd_meta()->grad().unsafeGetTensorImpl());
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    for (c10::StorageImpl* gradient : gradients) {
      tracker.NoteGradient(thread, leaf_address, AddressOf(*gradient));
    }
  });
}

void OnNodeEnd(const at::RecordFunction& scope) {
  if (scope.seqNr() < 0) NoteAccumulatedGradient();
  WithTracker([&](Tracker&, ThreadScopes& thread) { Tracker::EndNode(thread, &scope); });
}

// This avoids `grad_fn()`, which may make a view's node anew.
std::optional<NodeNumber> GradFnOf(const c10::TensorImpl& tensor) {
  const auto* meta = dynamic_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  if (!meta || !meta->grad_fn_) return std::nullopt;
  return NodeNumber{meta->grad_fn_->thread_id(), meta->grad_fn_->sequence_nr()};
}

// NOLINTNEXTLINE(misc-no-recursion): as deep as the lists of a schema
void AddOperands(const c10::IValue& argument, bool written, Operands& operands) {
  if (argument.isList()) {
    for (const c10::IValue& item : argument.toListRef()) AddOperands(item, written, operands);
  }
  if (!argument.isTensor() || !argument.toTensor().defined()) return;
  const at::Tensor& tensor = argument.toTensor();
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.is_wrapped_number()) return;
  const bool leaf = impl.requires_grad() && tensor.is_leaf();
  for (c10::StorageImpl* storage : StoragesOf(impl)) {
    operands.push_back({AddressOf(*storage), written, leaf, GradFnOf(impl)});
  }
}

// Goes by ATen's naming rules, since asking for the schema would copy it.
Operands OperandsOf(const at::RecordFunction& scope) {
  const std::string_view name = scope.name();
  const bool in_place = name.ends_with('_') && !name.ends_with("__");
  const bool has_out = std::string_view(scope.overload_name()).ends_with("out");
  const c10::ArrayRef<const c10::IValue> arguments = scope.inputs();
  Operands operands;
  for (size_t i = 0; i < arguments.size(); ++i) {
    const bool written = (in_place && i == 0) || (has_out && i + 1 == arguments.size());
    AddOperands(arguments[i], written, operands);
  }
  return operands;
}

template <bool kWithOperands>
Context OnOperatorBegin(const at::RecordFunction& scope) {
  const std::string_view name = scope.name();
  if (scope.isAsync() || name.starts_with("autograd::engine::")) return nullptr;
  const Operands operands = kWithOperands ? OperandsOf(scope) : Operands();
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.BeginOperator(thread, &scope, name, {operands.data(), operands.size()});
  });
  return nullptr;
}

void OnOperatorEnd(const at::RecordFunction& scope, at::ObserverContext* /*unused*/) {
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) { tracker.EndOperator(thread, &scope); });
}

// torch goes through all callbacks, disabled ones too, twice for each autograd node. So these two
// scopes share one, and that of the operators exists only while it is needed.
Context OnScopeBegin(const at::RecordFunction& scope) {
  return scope.scope() == at::RecordScope::USER_SCOPE ? OnAnnotationBegin(scope)
                                                      : OnNodeBegin(scope);
}

void OnScopeEnd(const at::RecordFunction& scope, at::ObserverContext* /*unused*/) {
  scope.scope() == at::RecordScope::USER_SCOPE ? OnAnnotationEnd(scope) : OnNodeEnd(scope);
}

class HookedLibtorch final : public Libtorch {
 public:
  bool InGraphTask() const override { return torch::autograd::get_current_graph_task_id() != -1; }
  bool GradModeIsOn() const override { return c10::GradMode::is_enabled(); }
  uint64_t ThreadId() const override { return at::RecordFunction::currentThreadId(); }
  uint64_t NextSequence() const override { return at::sequence_number::peek(); }

  void SetOperatorDetail(OperatorDetail detail) override {
    probe_lock.AssertHeld();
    if (detail == detail_) return;
    if (std::exchange(detail_, detail) != OperatorDetail::kNone) at::removeCallback(callback_);
    if (detail == OperatorDetail::kNone) return;
    const bool operands = detail == OperatorDetail::kOperands;
    callback_ = at::addGlobalCallback(
        at::RecordFunctionCallback(operands ? OnOperatorBegin<true> : OnOperatorBegin<false>,
                                   OnOperatorEnd)
            .scopes({at::RecordScope::FUNCTION})
            .needsInputs(operands));
  }

 private:
  OperatorDetail detail_ RANKMEM_GUARDED_BY(probe_lock) = OperatorDetail::kNone;
  at::CallbackHandle callback_ RANKMEM_GUARDED_BY(probe_lock) = at::INVALID_CALLBACK_HANDLE;
};

}  // namespace

Libtorch& InstallScopeHooks() {
  at::addGlobalCallback(
      at::RecordFunctionCallback(OnScopeBegin, OnScopeEnd)
          .scopes({at::RecordScope::USER_SCOPE, at::RecordScope::BACKWARD_FUNCTION}));
  return *new HookedLibtorch;  // hooks run until the process is gone
}

}  // namespace rankmem::probe
