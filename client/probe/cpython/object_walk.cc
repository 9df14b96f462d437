#include "client/probe/cpython/object_walk.h"

#include <algorithm>
#include <ranges>
#include <span>
#include <string_view>

namespace rankmem::probe {
namespace {

constexpr size_t kMaxSteps = 1'000'000;
constexpr size_t kMaxFound = 50'000;
constexpr size_t kMaxShapes = 4096;
// A dataset may have millions of items and no tensor, so a container is first judged by so many.
constexpr size_t kFirstReferents = 256;

std::span<PyObject*> ItemsOf(PyObject* list) {
  return {PySequence_Fast_ITEMS(list), static_cast<size_t>(PySequence_Fast_GET_SIZE(list))};
}

// These lead to nearly every object of the process, by paths that tell the user nothing.
bool IsNamespace(PyObject* referent, PyObject* referrer) {
  if (PyModule_Check(referent) || PyType_Check(referent)) return true;
  if (!PyFunction_Check(referrer)) return false;
  const auto* function = reinterpret_cast<const PyFunctionObject*>(referrer);
  return referent == function->func_globals || referent == function->func_builtins;
}

// The result of `tensor.numpy()` keeps the tensor alive, and hides it from the garbage collector.
PyObject* BaseOfArray(PyObject* object) {
  if (std::string_view(Py_TYPE(object)->tp_name) != "numpy.ndarray") return nullptr;
  PyObject* base = PyObject_GetAttrString(object, "base");
  if (!base) PyErr_Clear();
  Py_XDECREF(base);  // The array has a reference too.
  return base;
}

}  // namespace

ObjectWalk::ObjectWalk(PyObject* address_of_tensor, Limits limits)
    : address_of_tensor_(address_of_tensor),
      tensor_type_(PyDescr_TYPE(address_of_tensor)),
      limits_(limits) {}

void ObjectWalk::FromNamedRoots(PyObject* roots) {
  first_of_call_ = steps_.size();
  for (PyObject* root : ItemsOf(roots)) {
    const size_t step = steps_.size();
    if (HasBudget() && !PyModule_Check(root)) Reach(root, kNoParent);
    if (step < steps_.size()) steps_[step].root = roots_;
    ++roots_;
  }
  Drain();
  FinishLargeContainers();
}

void ObjectWalk::FromAllOthers(PyObject* objects) {
  first_of_call_ = first_unnamed_ = steps_.size();
  for (PyObject* object : std::views::reverse(ItemsOf(objects))) {
    if (!HasBudget()) return;
    if (IsTensor(object) || step_of_.Find(object)) continue;
    unnamed_root_ = steps_.size();
    Reach(object, kNoParent);
    Drain();
    FinishLargeContainers();
  }
  for (const uint32_t step : std::exchange(containers_without_tensors_, {})) {
    if (HasBudget()) Finish(step);
  }
}

uint32_t ObjectWalk::RootOf(uint32_t step) const {
  while (steps_[step].parent != kNoParent) step = steps_[step].parent;
  return step;
}

bool ObjectWalk::HasBudget() {
  if (++work_ % 256 == 0) {
    exhausted_ |= steps_.size() > kMaxSteps || found_.size() > kMaxFound ||
                  std::chrono::steady_clock::now() > limits_.deadline;
  }
  return !exhausted_;
}

uint32_t ObjectWalk::AddStep(PyObject* object, uint32_t parent) {
  steps_.push_back({object, parent, parent == kNoParent ? 0 : steps_[parent].depth + 1});
  return steps_.size() - 1;
}

void ObjectWalk::Reach(PyObject* object, uint32_t parent) {
  if (PyObject_IS_GC(object) == 0) {
    // A view of an array has the array that owns the memory as its base.
    PyObject* base = BaseOfArray(object);
    if (base && !IsTensor(base)) base = BaseOfArray(base);
    if (base && IsTensor(base)) ReachTensor(base, parent);
  } else if (IsTensor(object)) {
    ReachTensor(object, parent);
  } else if (uint32_t* added = step_of_.Add(object)) {
    *added = AddStep(object, parent);
  } else if (const uint32_t known = *step_of_.Find(object); known >= first_unnamed_ &&
                                                            known != unnamed_root_ &&
                                                            steps_[known].parent == kNoParent) {
    steps_[known].parent = parent;
  }
}

void ObjectWalk::ReachTensor(PyObject* tensor, uint32_t parent) {
  uint32_t* added = step_of_.Add(tensor);
  if (!added && *step_of_.Find(tensor) < first_of_call_) return;
  const uint32_t step = AddStep(tensor, parent);
  if (added) *added = step;

  PyObject* number = Py_TYPE(address_of_tensor_)->tp_descr_get(address_of_tensor_, tensor, nullptr);
  const auto* impl = static_cast<c10::TensorImpl*>(number ? PyLong_AsVoidPtr(number) : nullptr);
  Py_XDECREF(number);
  if (!impl) {
    PyErr_Clear();
    return;
  }
  Inspect(*impl, step);
  if (const c10::TensorImpl* gradient = added ? GradientOf(*impl) : nullptr)
    Inspect(*gradient, AddStep(nullptr, step));
}

void ObjectWalk::Inspect(const c10::TensorImpl& tensor, uint32_t step) {
  const Found found{step, MemoryHeldBy(tensor, /*states_shape=*/found_.size() < kMaxShapes),
                    graphs_.CountNewNodes(tensor)};
  if (found.memory.address || found.graph_nodes > 0) found_.push_back(found);
  while (step != kNoParent && !std::exchange(steps_[step].leads_to_tensor, true))
    step = steps_[step].parent;
}

int ObjectWalk::VisitReferent(PyObject* referent, void* walk) {
  ObjectWalk& self = *static_cast<ObjectWalk*>(walk);
  if (self.referents_to_skip_ > 0) {
    --self.referents_to_skip_;
    return 0;
  }
  if (self.referents_left_ == 0 || !self.HasBudget()) return 1;
  --self.referents_left_;
  if (IsNamespace(referent, self.steps_[self.expanding_].object)) return 0;
  try {
    self.Reach(referent, self.expanding_);
  } catch (const std::exception&) {  // It must not pass through Python's own code.
    self.exhausted_ = true;
  }
  return 0;
}

void ObjectWalk::Expand(uint32_t step, size_t max_referents) {
  PyObject* object = steps_[step].object;
  if (!object || steps_[step].depth >= limits_.depth || *step_of_.Find(object) != step) return;
  const traverseproc traverse = Py_TYPE(object)->tp_traverse;
  expanding_ = step;
  referents_left_ = max_referents;
  if (traverse && traverse(object, VisitReferent, this) != 0) large_containers_.push_back(step);
}

void ObjectWalk::Drain() {
  while (drained_ < steps_.size() && HasBudget()) Expand(drained_++, kFirstReferents);
}

void ObjectWalk::FinishLargeContainers() {
  while (!large_containers_.empty() && !exhausted_) {
    const uint32_t step = large_containers_.back();
    large_containers_.pop_back();
    steps_[step].leads_to_tensor ? Finish(step) : containers_without_tensors_.push_back(step);
  }
}

void ObjectWalk::Finish(uint32_t container) {
  if (first_unnamed_ != kNoParent) unnamed_root_ = RootOf(container);
  referents_to_skip_ = kFirstReferents;
  Expand(container, SIZE_MAX);
  Drain();
}

}  // namespace rankmem::probe
