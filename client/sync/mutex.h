// This file has a mutex and a scoped lock that Clang's thread-safety analysis understands, and the
// macros that say which lock guards what. `./dev lint` checks them; other compilers ignore them.
//
// libstdc++'s std::mutex has no annotations. absl::Mutex has, but the probe and the simulator
// cannot link Abseil, and ThreadSanitizer cannot see the locks of a system's Abseil. Everything
// here is inline and needs only the standard library.
#pragma once

#include <mutex>

#ifdef __clang__
#define RANKMEM_LOCK_ANNOTATION(annotation) __attribute__((annotation))
#else
#define RANKMEM_LOCK_ANNOTATION(annotation)
#endif

#define RANKMEM_LOCKABLE RANKMEM_LOCK_ANNOTATION(capability("mutex"))
#define RANKMEM_SCOPED_LOCKABLE RANKMEM_LOCK_ANNOTATION(scoped_lockable)
#define RANKMEM_GUARDED_BY(lock) RANKMEM_LOCK_ANNOTATION(guarded_by(lock))
#define RANKMEM_REQUIRES(lock) RANKMEM_LOCK_ANNOTATION(requires_capability(lock))
#define RANKMEM_EXCLUDES(lock) RANKMEM_LOCK_ANNOTATION(locks_excluded(lock))
#define RANKMEM_ACQUIRE(...) RANKMEM_LOCK_ANNOTATION(acquire_capability(__VA_ARGS__))
#define RANKMEM_RELEASE(...) RANKMEM_LOCK_ANNOTATION(release_capability(__VA_ARGS__))
#define RANKMEM_ASSERT_HELD() RANKMEM_LOCK_ANNOTATION(assert_capability())

namespace rankmem::sync {

// Mutex is a std::mutex with annotations. To wait on it, use std::condition_variable_any.
class RANKMEM_LOCKABLE Mutex {
 public:
  void lock() RANKMEM_ACQUIRE() { mutex_.lock(); }
  bool try_lock() RANKMEM_LOCK_ANNOTATION(try_acquire_capability(true)) {
    return mutex_.try_lock();
  }
  void unlock() RANKMEM_RELEASE() { mutex_.unlock(); }
  // Tells the analysis that a callback runs under the mutex. It checks nothing at run time.
  void AssertHeld() const RANKMEM_ASSERT_HELD() {}

 private:
  std::mutex mutex_;
};

// ScopedLock holds a lock until the end of its scope.
template <typename Lockable>
class RANKMEM_SCOPED_LOCKABLE ScopedLock {
 public:
  explicit ScopedLock(Lockable& lock) RANKMEM_ACQUIRE(lock) : lock_(lock) { lock.lock(); }
  // Takes over a lock that `try_lock` has acquired.
  ScopedLock(std::adopt_lock_t /*unused*/, Lockable& lock) RANKMEM_REQUIRES(lock) : lock_(lock) {}
  ScopedLock(const ScopedLock&) = delete;
  ScopedLock& operator=(const ScopedLock&) = delete;
  ~ScopedLock() RANKMEM_RELEASE() { lock_.unlock(); }

 private:
  Lockable& lock_;
};

}  // namespace rankmem::sync
