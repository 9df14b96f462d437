#pragma once

#include <pthread.h>

#include <mutex>

namespace rankmem::simulator {

// Locked access to this process's one `State`, for as long as this object lives:
//
//   ProcessState<Blocks>()->by_address.erase(address);
//
// The state is made on first use. The child of a `fork` gets a new one, since a real GPU's memory
// and streams do not pass to a child either, and since another thread may have held the lock.
template <typename State>
class ProcessState {
 public:
  State* operator->() { return &guarded_.state; }

 private:
  struct Guarded {
    std::mutex mutex;
    State state;
  };

  static Guarded& Instance() {
    static Guarded* instance = [] {
      pthread_atfork(nullptr, nullptr, [] { instance = new Guarded; });
      return new Guarded;
    }();
    return *instance;
  }

  Guarded& guarded_ = Instance();
  std::scoped_lock<std::mutex> lock_{guarded_.mutex};
};

}  // namespace rankmem::simulator
