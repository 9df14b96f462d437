#pragma once

#include <dlfcn.h>

namespace rankmem::probe {

// A library that the program has loaded already. The probe never loads one itself.
class LoadedLibrary {
 public:
  explicit LoadedLibrary(const char* name) : handle_(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}

  // Null if the library, or this function of it, is absent. A preloaded library's function comes
  // first, as it does for torch: the handles that torch has are that library's.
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
