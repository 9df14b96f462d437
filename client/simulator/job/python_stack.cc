#include "client/simulator/job/python_stack.h"

#include <utility>

// One simulator serves every version of Python, and programs that are not Python at all. So it
// declares the little that it needs of Python's C API itself, as weak symbols.
// NOLINTBEGIN(readability-identifier-naming)
struct PyObject;
extern "C" {
[[gnu::weak]] int Py_IsInitialized();
[[gnu::weak]] void Py_IncRef(PyObject*);
[[gnu::weak]] void Py_DecRef(PyObject*);
[[gnu::weak]] void* PyGILState_GetThisThreadState();
[[gnu::weak]] int PyGILState_Ensure();
[[gnu::weak]] void PyGILState_Release(int);
[[gnu::weak]] void PyErr_Fetch(PyObject**, PyObject**, PyObject**);
[[gnu::weak]] void PyErr_Restore(PyObject*, PyObject*, PyObject*);
[[gnu::weak]] PyObject* PyEval_GetFrame();
[[gnu::weak]] PyObject* PyFrame_GetBack(PyObject*);
[[gnu::weak]] PyObject* PyFrame_GetCode(PyObject*);
[[gnu::weak]] int PyFrame_GetLineNumber(PyObject*);
[[gnu::weak]] PyObject* PyObject_GetAttrString(PyObject*, const char*);
[[gnu::weak]] const char* PyUnicode_AsUTF8(PyObject*);
}
// NOLINTEND(readability-identifier-naming)

namespace rankmem::simulator {
namespace {

std::string TextAttribute(PyObject* object, const char* name) {
  PyObject* value = PyObject_GetAttrString(object, name);
  const char* text = value ? PyUnicode_AsUTF8(value) : nullptr;
  std::string result = text ? text : "?";
  Py_DecRef(value);
  return result;
}

std::vector<PythonFrame> FramesUnderGil() {
  std::vector<PythonFrame> frames;
  PyObject* frame = PyEval_GetFrame();
  Py_IncRef(frame);
  while (frame) {
    PyObject* code = PyFrame_GetCode(frame);
    frames.push_back({TextAttribute(code, "co_filename"), PyFrame_GetLineNumber(frame),
                      TextAttribute(code, "co_name")});
    Py_DecRef(code);
    Py_DecRef(std::exchange(frame, PyFrame_GetBack(frame)));
  }
  return frames;
}

}  // namespace

std::vector<PythonFrame> PythonStack() {
  if (!PyFrame_GetBack || Py_IsInitialized() == 0 || !PyGILState_GetThisThreadState()) return {};
  const int gil = PyGILState_Ensure();
  PyObject* type = nullptr;
  PyObject* value = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &value, &traceback);  // the program may be in the middle of an exception
  std::vector<PythonFrame> frames = FramesUnderGil();
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(gil);
  return frames;
}

}  // namespace rankmem::simulator
