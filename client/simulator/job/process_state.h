// ProcessState gives locked access to this process's one `State`, for as long as it lives:
//
//   ProcessState<Blocks>()->by_address.erase(address);
//
// Every mutex of the simulator is inside a ProcessState, and any thread may use one. The state is
// made on first use and never destroyed. The child of a `fork` gets a new one, since a real GPU's
// memory and streams do not pass to a child either, and another thread may have held the lock.
#pragma once

#include <pthread.h>

#include <mutex>

// These are for Clang's thread-safety analysis, which `./dev lint` runs. The simulator has its own
// because it includes nothing else of the project.
#ifdef __clang__
#define SIMULATOR_LOCK_ANNOTATION(annotation) __attribute__((annotation))
#else
#define SIMULATOR_LOCK_ANNOTATION(annotation)
#endif
// This marks data outside a `State` that may be used only while a ProcessState<State> lives.
#define SIMULATOR_GUARDED_BY(State) \
  SIMULATOR_LOCK_ANNOTATION(guarded_by(::rankmem::simulator::lock_of<State>))

namespace rankmem::simulator {

// The analysis knows the mutex of a `State` by this name, since a `fork` replaces the mutex itself.
struct SIMULATOR_LOCK_ANNOTATION(capability("mutex")) LockName {};
template <typename State>
inline LockName lock_of;

template <typename State>
class SIMULATOR_LOCK_ANNOTATION(scoped_lockable) ProcessState {
 public:
  ProcessState() SIMULATOR_LOCK_ANNOTATION(acquire_capability(lock_of<State>)) {
    guarded_.mutex.lock();
  }
  ProcessState(const ProcessState&) = delete;
  ProcessState& operator=(const ProcessState&) = delete;
  ~ProcessState() SIMULATOR_LOCK_ANNOTATION(release_capability()) { guarded_.mutex.unlock(); }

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
};

}  // namespace rankmem::simulator
