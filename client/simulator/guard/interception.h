// The guard keeps a simulated job from overwriting the user's files with checkpoints of meaningless
// weights. It replaces the C library's file functions (files.cc, folders.cc), and redirects changes
// into the job's temporary folder (overlay.h).
//
// This file has what those replacements share. Its objects live on the stack of one intercepted
// call, on whichever thread makes it.
#pragma once

#include <dlfcn.h>

#include <optional>
#include <string>

#include "client/simulator/guard/overlay.h"

// This gives the function that a replacement hides: the C library's, or another preloaded
// library's.
#define RANKMEM_NEXT(name)                                                                 \
  ([] {                                                                                    \
    static const auto next = reinterpret_cast<decltype(&(name))>(dlsym(RTLD_NEXT, #name)); \
    return next;                                                                           \
  }())

namespace rankmem::simulator {

// An Interception marks the guard as being at work on this thread. The guard uses the C library's
// functions itself, and those calls have to see the disk as it is. It leaves `errno` as it found
// it.
class Interception {
 public:
  Interception();
  Interception(const Interception&) = delete;
  Interception& operator=(const Interception&) = delete;
  ~Interception();

  // These return nothing for a call that is to be passed on as it is.
  std::optional<ViewPath> ForReading(int directory, const char* name, bool follow) const;
  std::optional<ViewPath> ForChanging(int directory, const char* name, bool follow) const;

 private:
  bool is_outermost_;
  int saved_errno_;
};

// A DiskName is the name to pass on to the C library: the caller's own, or an absolute one in its
// place.
class DiskName {
 public:
  static DiskName ToRead(int directory, const char* name, bool follow = true);
  static DiskName ToChange(int directory, const char* name, ViewPath::Change change,
                           bool follow = true);

  const char* c_str() const { return other_.empty() ? own_ : other_.c_str(); }

 private:
  DiskName(const char* own, std::string other) : own_(own), other_(std::move(other)) {}

  const char* own_;
  std::string other_;
};

}  // namespace rankmem::simulator
