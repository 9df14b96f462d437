#pragma once

#include <atomic>
#include <chrono>
#include <thread>

namespace rankmem::probe {

// For what is held for nanoseconds and seldom wanted by two. Unlocking is a plain store, where a
// mutex would wait for the ring's cache line.
class SpinLock {
 public:
  void lock() {
    constexpr int kSpins = 1000;
    for (int spins = 0; held_.exchange(true, std::memory_order_acquire);) {  // released by unlock
      while (held_.load(std::memory_order_relaxed)) {
        // The holder may be writing a checkpoint, or waiting for this very core.
        if (++spins > kSpins) std::this_thread::sleep_for(std::chrono::microseconds(20));
      }
    }
  }
  void unlock() { held_.store(false, std::memory_order_release); }

 private:
  std::atomic<bool> held_ = false;
};

}  // namespace rankmem::probe
