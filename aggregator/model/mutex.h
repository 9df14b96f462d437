// Mutex is a std::mutex that Clang's thread-safety analysis can follow. It takes the place of
// absl::Mutex, whose locking ThreadSanitizer cannot see when Abseil is a system library. The class
// whose members it guards owns it, and any thread may lock it.
#pragma once

#include <absl/base/thread_annotations.h>

#include <mutex>

namespace rankmem {

class ABSL_LOCKABLE Mutex {
  friend class MutexLock;
  std::mutex mutex_;
};

// A MutexLock holds a Mutex for as long as it lives. A std::condition_variable can wait on it.
class ABSL_SCOPED_LOCKABLE MutexLock : public std::unique_lock<std::mutex> {
 public:
  explicit MutexLock(Mutex& mutex) ABSL_EXCLUSIVE_LOCK_FUNCTION(mutex)
      : unique_lock(mutex.mutex_) {}
  ~MutexLock() ABSL_UNLOCK_FUNCTION() = default;
};

}  // namespace rankmem
