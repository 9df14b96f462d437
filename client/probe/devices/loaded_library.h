// LoadedLibrary finds functions in a shared library that the program has loaded already, such as
// the CUDA driver or NCCL. The probe never loads one itself. Instances are static, and any thread
// may use them.
#pragma once

#include <dlfcn.h>

namespace rankmem::probe {

class LoadedLibrary {
 public:
  explicit LoadedLibrary(const char* name) : handle_(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}

  // Returns null if the library or the function is absent. A preloaded library's function comes
  // first, as it does for torch, since torch's handles are then that library's.
  template <typename Function>
  Function* Find(const char* name) const {
    if (!handle_) return nullptr;
    void* global = dlsym(RTLD_DEFAULT, name);
    return reinterpret_cast<Function*>(global ? global : dlsym(handle_, name));
  }

 private:
  void* handle_;  // never closed, since its functions are kept
};

}  // namespace rankmem::probe
