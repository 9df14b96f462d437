#include "client/probe/torch/operator_hook.h"

#include <ATen/record_function.h>
#include <torch/csrc/autograd/function.h>

#include "client/probe/torch/tensor_memory.h"

namespace rankmem::probe {
namespace {

using Operands = c10::SmallVector<Operand, 8>;

OperatorDetail reported_detail RANKMEM_GUARDED_BY(probe_lock) = OperatorDetail::kNone;
at::CallbackHandle operator_callback RANKMEM_GUARDED_BY(probe_lock) = at::INVALID_CALLBACK_HANDLE;

// This avoids `grad_fn()`, which may make a view's node anew.
std::optional<NodeNumber> GradFnOf(const c10::TensorImpl& tensor) {
  const auto* meta = dynamic_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  if (!meta || !meta->grad_fn_) return std::nullopt;
  return NodeNumber{meta->grad_fn_->thread_id(), meta->grad_fn_->sequence_nr()};
}

template <typename Values, typename Visit>
// NOLINTNEXTLINE(misc-no-recursion): as deep as the lists of a schema
void ForEachTensor(const Values& values, const Visit& visit) {
  for (const c10::IValue& value : values) {
    if (value.isList()) ForEachTensor(value.toListRef(), visit);
    if (value.isTensor() && value.toTensor().defined()) visit(value.toTensor());
  }
}

void AddOperands(const at::Tensor& tensor, bool written, Operands& operands) {
  const c10::TensorImpl& impl = *tensor.unsafeGetTensorImpl();
  if (impl.is_wrapped_number()) return;
  const bool leaf = impl.requires_grad() && tensor.is_leaf();
  const auto storages = StoragesOf(impl);
  for (c10::StorageImpl* storage : storages)
    operands.push_back({AddressOf(*storage), written, leaf, GradFnOf(impl)});
  if (storages.empty() && impl.is_python_dispatch()) operands.push_back({.node = GradFnOf(impl)});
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
    ForEachTensor(arguments.slice(i, 1),
                  [&](const at::Tensor& tensor) { AddOperands(tensor, written, operands); });
  }
  return operands;
}

template <bool kWithOperands>
std::unique_ptr<at::ObserverContext> OnOperatorBegin(const at::RecordFunction& scope) {
  const std::string_view name = scope.name();
  if (scope.isAsync() || name.starts_with("autograd::engine::")) return nullptr;
  const Operands operands = kWithOperands ? OperandsOf(scope) : Operands();
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.BeginOperator(thread, &scope, name, {operands.data(), operands.size()});
    if (!kWithOperands || thread.operators.back().site == 0) return;
    ForEachTensor(scope.inputs(), [&](const at::Tensor& tensor) {
      StateShape(tracker, *tensor.unsafeGetTensorImpl(), ShapeSource::kUse);
    });
  });
  return nullptr;
}

void StateShapesOfResults(const at::RecordFunction& scope, Tracker& tracker,
                          const ThreadScopes& thread) {
  if (thread.operators.empty()) return;
  const ThreadScopes::Operator& ended = thread.operators.back();
  if (ended.handle != &scope || ended.site == 0) return;
  ForEachTensor(scope.outputs(), [&](const at::Tensor& tensor) {
    const c10::TensorImpl& result = *tensor.unsafeGetTensorImpl();
    const auto storages = StoragesOf(result);
    if (storages.empty()) return;
    const bool is_new = tracker.recorder().IsNewerThan(AddressOf(*storages[0]), ended.first_result);
    StateShape(tracker, result, is_new ? ShapeSource::kOwner : ShapeSource::kUse);
  });
}

void OnOperatorEnd(const at::RecordFunction& scope, at::ObserverContext* /*unused*/) {
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    StateShapesOfResults(scope, tracker, thread);
    tracker.EndOperator(thread, &scope);
  });
}

}  // namespace

void ReportOperators(OperatorDetail detail) {
  if (detail == reported_detail) return;
  if (std::exchange(reported_detail, detail) != OperatorDetail::kNone)
    at::removeCallback(operator_callback);
  if (detail == OperatorDetail::kNone) return;
  const bool operands = detail == OperatorDetail::kOperands;
  operator_callback = at::addGlobalCallback(
      at::RecordFunctionCallback(operands ? OnOperatorBegin<true> : OnOperatorBegin<false>,
                                 OnOperatorEnd)
          .scopes({at::RecordScope::FUNCTION})
          .needsInputs(operands)
          .needsOutputs(operands));
}

}  // namespace rankmem::probe
