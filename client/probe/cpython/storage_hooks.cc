// This is the part of the probe's C interface that hooks the functions that make storages; see
// unseen_storages.h. The hooks are written in C, so that they add no frame to an allocation's
// stack, and so that no signal's handler runs while a storage is being freed.

#include <Python.h>

#include "client/probe/core/session.h"
#include "client/probe/torch/unseen_storages.h"

namespace rankmem::probe {
namespace {

// This is the callback of a weak reference to a storage's Python object, which torch keeps for as
// long as the storage lives.
PyObject* ReportFreed(PyObject* address, PyObject* weak_reference) {
  const void* freed = PyLong_AsVoidPtr(address);
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) { tracker.Free(thread, freed); });
  Py_DECREF(weak_reference);
  Py_RETURN_NONE;
}

void WatchFree(PyObject* storage, const void* address) {
  static PyMethodDef definition = {"report_freed", ReportFreed, METH_O, nullptr};
  PyObject* number = PyLong_FromVoidPtr(const_cast<void*>(address));
  PyObject* callback = number ? PyCFunction_New(&definition, number) : nullptr;
  if (callback) PyWeakref_NewRef(storage, callback);  // released by the callback
  Py_XDECREF(callback);
  Py_XDECREF(number);
}

void Count(PyObject* storage) {
  if (PyObject* pointer = PyObject_GetAttrString(storage, "_cdata")) {
    auto* impl = static_cast<c10::StorageImpl*>(PyLong_AsVoidPtr(pointer));
    Py_DECREF(pointer);
    if (const void* address = impl ? CountStorage(*impl) : nullptr) WatchFree(storage, address);
  }
  PyErr_Clear();
}

// `hook` is a tuple of the original function and the type of storages.
PyObject* CallAndCount(PyObject* hook, PyObject* arguments, PyObject* keywords) {
  PyObject* result = PyObject_Call(PyTuple_GET_ITEM(hook, 0), arguments, keywords);
  if (!result) return nullptr;
  auto* storage_type = reinterpret_cast<PyTypeObject*>(PyTuple_GET_ITEM(hook, 1));
  PyObject* first = PyTuple_GET_SIZE(arguments) > 0 ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
  for (PyObject* object : {result, first}) {
    if (PyObject_TypeCheck(object, storage_type)) Count(object);
  }
  return result;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// Returns a new function that calls `original`, and then counts the storage that is its result or
// its first argument. A method is bound to its storage, as one that is written in Python would be.
PyObject* rankmem_counting_storages(PyObject* original, PyObject* storage_type, bool is_method) {
  static PyMethodDef definition = {"count_storage", _PyCFunction_CAST(CallAndCount),
                                   METH_VARARGS | METH_KEYWORDS, nullptr};
  PyObject* hook = PyTuple_Pack(2, original, storage_type);
  PyObject* function = hook ? PyCFunction_New(&definition, hook) : nullptr;
  Py_XDECREF(hook);
  if (!function) return nullptr;
  PyObject* attribute = is_method ? PyInstanceMethod_New(function) : PyStaticMethod_New(function);
  Py_DECREF(function);
  return attribute;
}

}  // extern "C"
#pragma GCC visibility pop

}  // namespace rankmem::probe
