#include "client/probe/torch/probe.h"

#include <pthread.h>

#include <atomic>
#include <bit>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <thread>
#include <utility>

#include "client/probe/core/relay_process.h"
#include "client/probe/core/spin_lock.h"
#include "client/probe/devices/cpu_hook.h"
#include "client/probe/devices/cuda_hook.h"
#include "client/probe/torch/graph_watch.h"
#include "client/probe/torch/scope_hooks.h"

namespace rankmem::probe {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kMaxWaitForRoom{1000};
constexpr milliseconds kMaxWaitForRelay{3000};
constexpr int64_t kRelayCheckIntervalNs = 250'000'000;
constexpr int kMaxReplacements = 5;

struct Session {
  std::shared_ptr<ring::Ring> ring;
  std::unique_ptr<Tracker> tracker;
  std::shared_ptr<RelayProcess> relay{};
  std::vector<std::string> command{};  // the relay's
  int replacements = 0;
  int64_t next_relay_check_ns = 0;
};

// None of these has a destructor, since tensors are freed until the process is gone.
SpinLock probe_mutex;
std::atomic<Session*> recording = nullptr;  // changed and followed only under the mutex
uint64_t generation = 0;                    // counts the recordings

struct ThreadSlot {
  ThreadScopes* scopes = nullptr;
  uint64_t generation = 0;
};
thread_local ThreadSlot thread_slot;

void OnThreadExit(void* /*unused*/) {
  WithTracker([](Tracker& tracker, ThreadScopes& thread) {
    tracker.RemoveThread(thread);
    thread_slot = {};
  });
}

ThreadScopes& ScopesOfThisThread(Tracker& tracker) {
  if (thread_slot.generation != generation) {
    // Unlike a thread_local's destructor, a key's runs again if the thread comes back here.
    static const pthread_key_t exit_key = [] {
      pthread_key_t key = 0;
      pthread_key_create(&key, OnThreadExit);
      return key;
    }();
    pthread_setspecific(exit_key, &thread_slot);
    thread_slot = {&tracker.AddThread(), generation};
  }
  return *thread_slot.scopes;
}

// Precondition: the mutex is held.
std::unique_ptr<Session> TakeSession() {
  SetOperatorDetail(OperatorDetail::kNone);
  return std::unique_ptr<Session>(recording.exchange(nullptr));
}

void AfterForkInChild() {
  // Only the ring and the socket are let go. Freeing the tables would copy the parent's pages.
  if (Session* inherited = recording.exchange(nullptr)) {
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

// A stopped relay would neither deliver nor end.
void Wake(const RelayProcess& relay, ring::Ring& ring) {
  if (const pid_t pid = ring.mailbox().relay_pid; pid > 0 && !relay.gone()) kill(pid, SIGCONT);
}

// What the dead relay had not delivered is lost, so the new one needs a checkpoint.
std::shared_ptr<RelayProcess> Replace(const std::vector<std::string>& command, ring::Ring& ring,
                                      int replacements) {
  if (replacements == 1) Warn("the relay was killed, and is replaced; some steps are incomplete");
  if (replacements > kMaxReplacements) {
    Warn("the relay keeps being killed; recording has stopped, and training goes on");
    return nullptr;
  }
  ring::Mailbox& mailbox = ring.mailbox();
  mailbox.lost_events += mailbox.unconfirmed_events.exchange(0);
  mailbox.checkpoint_wanted = true;
  return RelayProcess::Spawn(command, ring);
}

// Now and then, prints what the relay has to say and makes sure that it is still there.
void CheckRelay() {
  std::shared_ptr<ring::Ring> ring;
  std::shared_ptr<RelayProcess> relay;
  WithTracker([&](Tracker&, ThreadScopes&) {
    Session& current = *recording.load();
    if (ring::NowNs() < current.next_relay_check_ns) return;
    current.next_relay_check_ns = ring::NowNs() + kRelayCheckIntervalNs;
    ring = current.ring;
    relay = current.relay;
  });
  if (!relay) return;
  relay->PrintWarnings(milliseconds(0));
  if (!relay->gone()) return;

  std::vector<std::string> command;
  int replacements = 0;
  WithTracker([&](Tracker&, ThreadScopes&) {
    Session& current = *recording.load();
    if (std::exchange(current.relay, nullptr) != relay) return;  // another thread has seen to it
    command = current.command;
    replacements = ++current.replacements;
  });
  if (command.empty()) return;
  relay = Replace(command, *ring, replacements);
  WithTracker([&](Tracker&, ThreadScopes&) { recording.load()->relay = relay; });
}

void StopRelay(const RelayProcess& relay, ring::Ring& ring) {
  Wake(relay, ring);
  ring.mailbox().stopped = true;
  relay.CloseForWriting();
  relay.PrintWarnings(kMaxWaitForRelay);
}

void WarnOfOverflow() {
  Warn(
      "the probe has reached the limit of its memory, and training goes on; new lines and names "
      "may be left out, and steps with allocations that were left out are marked incomplete");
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
    static bool warned = false;
    if (!std::exchange(warned, true)) {
      Warn(std::string("not recording: cannot allocate the ring in shared memory: ") +
           std::strerror(errno) + ". Raise the process's limits, or lower RANKMEM_RING_KIB");
    }
    return false;
  }
  auto tracker = std::make_unique<Tracker>(*ring, interpreter);
  ++generation;
  recording = new Session{std::move(ring), std::move(tracker)};
  return true;
}

bool Connect(const std::vector<std::string>& command, const Schedule& schedule) {
  std::shared_ptr<ring::Ring> ring;
  std::shared_ptr<RelayProcess> relay;
  WithTracker([&](Tracker&, ThreadScopes&) {
    ring = recording.load()->ring;
    relay = std::move(recording.load()->relay);
  });
  if (!ring) return false;
  if (relay) {
    StopRelay(*relay, *ring);
    ring->mailbox().stopped = false;
    ring->mailbox().stream_id = 0;
    ring->mailbox().checkpoint_wanted = true;
  }
  relay = RelayProcess::Spawn(command, *ring);
  if (!relay) return false;
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    recording.load()->relay = std::move(relay);
    recording.load()->command = command;
    tracker.recorder().Flush();
    tracker.StartTracing(schedule);
  });
  return true;
}

void EndStep() {
  SampleCuda();
  const uint64_t nodes = CountKeptNodes();
  bool overflowed = false;
  WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
    tracker.recorder().Report({.gauge = ring::Gauge::kGraphNodes, .value = nodes});
    tracker.EndStep(thread);
    overflowed = tracker.ClaimOverflow();
  });
  if (overflowed) WarnOfOverflow();
  CheckRelay();
}

void Report(const ring::ReadingRecord& reading) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) { tracker.recorder().Report(reading); });
}

void End() {
  SampleCuda();
  std::unique_lock lock(probe_mutex);
  const std::unique_ptr<Session> ended = TakeSession();
  lock.unlock();
  if (ended && ended->tracker->ClaimOverflow()) WarnOfOverflow();
  if (ended && ended->relay && ended->relay->gone()) {
    ended->relay = Replace(ended->command, *ended->ring, ended->replacements + 1);
  }
  if (!ended || !ended->relay) return;

  Wake(*ended->relay, *ended->ring);
  const auto deadline = std::chrono::steady_clock::now() + kMaxWaitForRoom;
  while (!ended->tracker->recorder().Flush() && std::chrono::steady_clock::now() < deadline) {
    std::this_thread::sleep_for(milliseconds(2));
  }
  StopRelay(*ended->relay, *ended->ring);
}

void WithTracker(c10::function_ref<void(Tracker&, ThreadScopes&)> visit) noexcept {
  if (!recording.load(std::memory_order_relaxed)) return;
  const std::scoped_lock lock(probe_mutex);
  Session* current = recording.load(std::memory_order_relaxed);
  if (!current) return;
  try {
    visit(*current->tracker, ScopesOfThisThread(*current->tracker));
  } catch (const std::exception& error) {
    ++current->ring->mailbox().lost_events;
    TakeSession();
    std::fprintf(stderr, "rankmem: recording has stopped: %s\n", error.what());
  }
}

}  // namespace rankmem::probe
