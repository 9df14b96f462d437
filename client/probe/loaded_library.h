#pragma once

#include <dlfcn.h>

namespace rankmem::probe {

// A library that the program has loaded already. The probe never loads one itself.
class LoadedLibrary {
 public:
  explicit LoadedLibrary(const char* name) : handle_(dlopen(name, RTLD_LAZY | RTLD_NOLOAD)) {}

  // Null if the library, or this function of it, is absent.
  template <typename Function>
  Function* Find(const char* name) const {
    return handle_ ? reinterpret_cast<Function*>(dlsym(handle_, name)) : nullptr;
  }

 private:
  void* handle_;  // never closed, since its functions are kept
};

}  // namespace rankmem::probe
