#include "client/probe/probe.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>

#include "client/probe/cpu_hook.h"
#include "client/probe/cuda_hook.h"
#include "client/probe/relay_process.h"
#include "client/probe/scope_hooks.h"

namespace rankmem::probe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxWaitForRoom{1000};
constexpr milliseconds kMaxWaitForRelay{3000};

struct Recording {
  std::shared_ptr<ring::Ring> ring;
  std::unique_ptr<Observer> observer;
  std::shared_ptr<RelayProcess> relay;
};

// None of these has a destructor, since tensors are freed until the process is gone.
std::mutex probe_mutex;
std::atomic<Recording*> recording = nullptr;  // changed and followed only under the mutex
uint64_t generation = 0;                      // counts the recordings

struct ThreadSlot {
  ThreadScopes* scopes = nullptr;
  uint64_t generation = 0;
};
thread_local ThreadSlot thread_slot;

void OnThreadExit(void* /*unused*/) {
  Observe([](Observer& observer, ThreadScopes& thread) {
    observer.RemoveThread(thread);
    thread_slot = {};
  });
}

ThreadScopes& ScopesOfThisThread(Observer& observer) {
  if (thread_slot.generation != generation) {
    // Unlike a thread_local's destructor, a key's runs again if the thread comes back here.
    static const pthread_key_t exit_key = [] {
      pthread_key_t key = 0;
      pthread_key_create(&key, OnThreadExit);
      return key;
    }();
    pthread_setspecific(exit_key, &thread_slot);
    thread_slot = {&observer.AddThread(), generation};
  }
  return *thread_slot.scopes;
}

// Precondition: the mutex is held.
std::unique_ptr<Recording> TakeRecording() {
  SetOperatorDetail(OperatorDetail::kNone);
  return std::unique_ptr<Recording>(recording.exchange(nullptr));
}

void AfterForkInChild() {
  // Only the ring and the lifeline are let go. Freeing the tables would copy the parent's pages.
  if (Recording* inherited = recording.exchange(nullptr)) {
    inherited->ring.reset();
    inherited->relay.reset();
  }
  probe_mutex.unlock();
}

bool InstallHooks() {
  if (!InstallCpuHook()) return false;
  InstallScopeHooks();
  pthread_atfork([] { probe_mutex.lock(); }, [] { probe_mutex.unlock(); }, AfterForkInChild);
  return true;
}

void Dismiss(const RelayProcess& relay, ring::Ring& ring) {
  ring.mailbox().stopped = true;
  relay.HangUp();
  relay.PrintNotices(kMaxWaitForRelay);
}

size_t RingCapacity() {
  const char* setting = std::getenv("RANKMEM_RING_KIB");
  const uint64_t kib = setting ? std::strtoull(setting, nullptr, 10) : 0;
  const uint64_t bytes = (kib > 0 ? std::min<uint64_t>(kib, 1U << 22U) : 16 * 1024UL) * 1024;
  return std::bit_floor(bytes / sizeof(ring::Record));
}

}  // namespace

bool Begin(const Interpreter* interpreter) {
  static const bool installed = InstallHooks();
  if (!installed) return false;
  const std::scoped_lock lock(probe_mutex);
  if (recording.load()) return false;
  std::unique_ptr<ring::Ring> ring = ring::Ring::Create(RingCapacity());
  if (!ring) {
    Warn(std::string("not recording: cannot map shared memory: ") + std::strerror(errno));
    return false;
  }
  auto observer = std::make_unique<Observer>(*ring, interpreter);
  ++generation;
  recording = new Recording{std::move(ring), std::move(observer), nullptr};
  return true;
}

bool Connect(const std::vector<std::string>& command, const Schedule& schedule) {
  std::shared_ptr<ring::Ring> ring;
  std::shared_ptr<RelayProcess> relay;
  Observe([&](Observer&, ThreadScopes&) {
    ring = recording.load()->ring;
    relay = std::move(recording.load()->relay);
  });
  if (!ring) return false;
  if (relay) {
    Dismiss(*relay, *ring);
    ring->mailbox().stopped = false;
    ring->mailbox().checkpoint_wanted = true;
  }
  relay = RelayProcess::Spawn(command, *ring);
  if (!relay) return false;
  Observe([&](Observer& observer, ThreadScopes&) {
    recording.load()->relay = std::move(relay);
    observer.recorder().Flush();
    observer.StartTracing(schedule);
  });
  return true;
}

void EndStep() {
  SampleCuda();
  std::shared_ptr<RelayProcess> relay_with_news;
  Observe([&](Observer& observer, ThreadScopes&) {
    observer.EndStep();
    const Recording& current = *recording.load();
    if (current.ring->mailbox().notice_waiting.exchange(false)) relay_with_news = current.relay;
  });
  if (relay_with_news) relay_with_news->PrintNotices(milliseconds(0));
}

void End() {
  SampleCuda();
  std::unique_lock lock(probe_mutex);
  const std::unique_ptr<Recording> ended = TakeRecording();
  lock.unlock();
  if (!ended || !ended->relay) return;

  const auto deadline = std::chrono::steady_clock::now() + kMaxWaitForRoom;
  while (!ended->observer->recorder().Flush() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(milliseconds(2));
  }
  Dismiss(*ended->relay, *ended->ring);
}

void Observe(c10::function_ref<void(Observer&, ThreadScopes&)> visit) noexcept {
  if (!recording.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(probe_mutex);
  Recording* current = recording.load(std::memory_order_relaxed);
  if (!current) return;
  try {
    visit(*current->observer, ScopesOfThisThread(*current->observer));
  } catch (const std::exception& error) {
    ++current->ring->mailbox().lost_events;
    TakeRecording();
    std::fprintf(stderr, "rankmem: recording has stopped: %s\n", error.what());
  }
}

}  // namespace rankmem::probe
