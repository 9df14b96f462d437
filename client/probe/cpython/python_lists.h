// ListOf turns a vector into a Python list. The caller must hold the GIL.
#pragma once

#include <Python.h>

#include <vector>

namespace rankmem::probe {

// `convert` returns a new reference for an item, or null after an error. So does this function.
template <typename Item, typename Convert>
PyObject* ListOf(const std::vector<Item>& items, Convert convert) {
  PyObject* list = PyErr_Occurred() ? nullptr : PyList_New(0);
  for (size_t i = 0; list && i < items.size(); ++i) {
    PyObject* object = convert(items[i]);
    if (!object || PyList_Append(list, object) != 0) Py_CLEAR(list);
    Py_XDECREF(object);
  }
  return list;
}

}  // namespace rankmem::probe
