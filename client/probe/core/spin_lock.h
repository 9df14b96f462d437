// SpinLock is the type of the probe's lock, which session.cc owns and every allocating thread
// takes. The lock is held for nanoseconds and is seldom contended. Unlocking it is a plain store,
// where a mutex's atomic exchange would wait for the ring's cache line.
#pragma once

#include <atomic>
#include <chrono>
#include <thread>

#include "client/probe/core/inlining.h"
#include "client/sync/mutex.h"

namespace rankmem::probe {

class RANKMEM_LOCKABLE SpinLock {
 public:
  void lock() RANKMEM_ACQUIRE() {
    while (held_.exchange(true, std::memory_order_acquire)) WaitUntilFree();  // released by unlock
  }
  void unlock() RANKMEM_RELEASE() { held_.store(false, std::memory_order_release); }
  // Tells the analysis that a callback runs under the lock. It checks nothing at run time.
  void AssertHeld() const RANKMEM_ASSERT_HELD() {}

 private:
  RANKMEM_RARE void WaitUntilFree() const {
    constexpr int kSpins = 1000;
    for (int spins = 0; held_.load(std::memory_order_relaxed);) {
      // The holder may be writing a resync, or waiting for this very core.
      if (++spins > kSpins) std::this_thread::sleep_for(std::chrono::microseconds(20));
    }
  }

  std::atomic<bool> held_ = false;
};

}  // namespace rankmem::probe
