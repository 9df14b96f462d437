#include "client/simulator/gpu/streams.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <map>
#include <set>

#include "client/simulator/gpu/devices.h"
#include "client/simulator/gpu/values.h"
#include "client/simulator/job/process_state.h"
#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

using Clock = std::chrono::steady_clock;

// A program that polls an event, and launches nothing meanwhile, must see it finish.
constexpr auto kTimeToCatchUp = std::chrono::milliseconds(500);

template <typename Key>
void RaiseTo(std::map<Key, uint64_t>& numbers, const std::map<Key, uint64_t>& others) {
  for (const auto& [key, number] : others) numbers[key] = std::max(numbers[key], number);
}

// Dependencies is all that has to finish before some point of a stream is reached. It is a vector
// clock: it has the latest event of each stream, and the latest message of each log, that the point
// depends on.
struct Dependencies {
  void Add(const Dependencies& other) {
    RaiseTo(events, other.events);
    RaiseTo(messages, other.messages);
  }

  std::map<Stream, uint64_t> events;
  std::map<std::shared_ptr<MessageLog>, uint64_t> messages;
};

struct Streams;

}  // namespace
}  // namespace rankmem::simulator

struct CUstream_st {
  const int device = 0;
  const int priority = 0;
  rankmem::simulator::Dependencies dependencies SIMULATOR_GUARDED_BY(rankmem::simulator::Streams){};
  uint64_t capture SIMULATOR_GUARDED_BY(rankmem::simulator::Streams) = 0;
};

struct CUevent_st {
  rankmem::simulator::Dependencies dependencies SIMULATOR_GUARDED_BY(rankmem::simulator::Streams);
  uint64_t capture SIMULATOR_GUARDED_BY(rankmem::simulator::Streams) = 0;
};

namespace rankmem::simulator {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): no code runs for a constinit variable.
constinit std::atomic<Clock::time_point> last_launch{Clock::time_point()};

struct Streams {
  CUstream_st& Find(Stream stream) {
    if (AddressOf(stream) > 2) return *stream;
    Stream& own = defaults[CurrentDevice()];
    if (!own) own = Create(0);
    return *own;
  }

  Stream Create(int priority) {
    return *all.insert(new CUstream_st{CurrentDevice(), priority}).first;
  }

  std::set<Stream> all;
  std::map<int, Stream> defaults;
  uint64_t last_event = 0;  // the events of all streams are numbered in one sequence
  std::map<Stream, uint64_t> finished_events;
  uint64_t last_capture = 0;
  std::set<uint64_t> open_captures;
};

Progress ProgressOf(const Dependencies& dependencies) {
  for (const auto& [log, number] : dependencies.messages) {
    if (const Progress progress = log->Poll(number); progress != Progress::kDone) return progress;
  }
  if (!JobSettings().events_finish_late) return Progress::kDone;
  ProcessState<Streams> streams;
  if (Clock::now() - last_launch.load() > kTimeToCatchUp)
    RaiseTo(streams->finished_events, dependencies.events);
  const bool is_done = std::ranges::all_of(dependencies.events, [&](const auto& event) {
    return event.second <= streams->finished_events[event.first];
  });
  return is_done ? Progress::kDone : Progress::kPending;
}

bool Finish(const Dependencies& dependencies) {
  for (const auto& [log, number] : dependencies.messages) {
    if (!log->Await(number)) return false;
  }
  RaiseTo(ProcessState<Streams>()->finished_events, dependencies.events);
  return true;
}

Dependencies DependenciesOf(Stream stream) {
  ProcessState<Streams> streams;
  return streams->Find(stream).dependencies;
}

Dependencies DependenciesOf(Event event) {
  const ProcessState<Streams> lock;
  return event->dependencies;
}

}  // namespace

void LaunchKernel() {
  if (!ThreadDevice()) UseCurrentDevice();
  if (JobSettings().events_finish_late) last_launch = Clock::now();
  ForgetAllValues();
}

Stream CreateStream(int priority) { return ProcessState<Streams>()->Create(priority); }

void DestroyStream(Stream stream) {
  if (ProcessState<Streams>()->all.erase(stream) > 0) delete stream;
}

int PriorityOf(Stream stream) { return ProcessState<Streams>()->Find(stream).priority; }

Event CreateEvent() { return new CUevent_st; }

void DestroyEvent(Event event) { delete event; }

void RecordEvent(Event event, Stream stream) {
  last_launch = Clock::now();
  ProcessState<Streams> streams;
  CUstream_st& own = streams->Find(stream);
  own.dependencies.events[&own] = ++streams->last_event;
  *event = {own.dependencies, own.capture};
}

void WaitForEvent(Stream stream, Event event) {
  ProcessState<Streams> streams;
  CUstream_st& own = streams->Find(stream);
  own.dependencies.Add(event->dependencies);
  if (streams->open_captures.contains(event->capture)) own.capture = event->capture;
}

void WaitForMessage(Stream stream, const std::shared_ptr<MessageLog>& log, uint64_t number) {
  RaiseTo(ProcessState<Streams>()->Find(stream).dependencies.messages, {{log, number}});
}

Progress ProgressOf(Event event) { return ProgressOf(DependenciesOf(event)); }

Progress ProgressOf(Stream stream) { return ProgressOf(DependenciesOf(stream)); }

bool Synchronize(Event event) { return Finish(DependenciesOf(event)); }

bool Synchronize(Stream stream) { return Finish(DependenciesOf(stream)); }

bool SynchronizeDevice(int device) {
  Dependencies dependencies;
  for (ProcessState<Streams> streams; Stream stream : streams->all) {
    if (stream->device == device) dependencies.Add(stream->dependencies);
  }
  return Finish(dependencies);
}

void BeginCapture(Stream stream) {
  ProcessState<Streams> streams;
  streams->Find(stream).capture = ++streams->last_capture;
  streams->open_captures.insert(streams->last_capture);
}

void EndCapture(Stream stream) {
  ProcessState<Streams> streams;
  streams->open_captures.erase(streams->Find(stream).capture);
}

uint64_t CaptureId(Stream stream) {
  ProcessState<Streams> streams;
  const uint64_t capture = streams->Find(stream).capture;
  return streams->open_captures.contains(capture) ? capture : 0;
}

}  // namespace rankmem::simulator
