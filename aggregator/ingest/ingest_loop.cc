#include "aggregator/ingest/ingest_loop.h"

#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <utility>

namespace rankmem {
namespace {

constexpr absl::Duration kTickInterval = absl::Seconds(1);

// A commit writes whole pages, so many ranks are cheaper if their messages wait for each other.
std::chrono::microseconds LingerFor(size_t ranks) {
  return std::chrono::microseconds(std::min<size_t>(25 * ranks, 100'000));
}

}  // namespace

IngestLoop::IngestLoop(history::Writer& history, LiveRuns& live, history::Retention retention)
    : ingestor_(history, live, retention), thread_(&IngestLoop::Run, this) {}

IngestLoop::~IngestLoop() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  news_.notify_one();
  thread_.join();
}

void IngestLoop::Post(Work work, Then then) {
  const MutexLock lock(mutex_);
  queue_.push_back({std::move(work), std::move(then)});
  news_.notify_one();
}

bool IngestLoop::Take(std::vector<Task>& tasks) {
  MutexLock lock(mutex_);
  if (!stopping_ && queue_.empty()) news_.wait_for(lock, absl::ToChronoMilliseconds(kTickInterval));
  tasks = std::exchange(queue_, {});
  return !stopping_ || !tasks.empty();
}

void IngestLoop::Run() {
  absl::Time last_tick = absl::Now();
  absl::Status last_failure;
  ingestor_.Recover(absl::ToUnixNanos(last_tick));
  for (std::vector<Task> tasks; Take(tasks);) {
    const auto start = std::chrono::steady_clock::now();
    for (const Task& task : tasks) task.work(ingestor_);
    const absl::Time now = absl::Now();
    if (absl::AbsDuration(now - last_tick) >= kTickInterval) {
      ingestor_.Tick(absl::ToUnixNanos(last_tick = now));
    }
    const absl::Status committed = ingestor_.Commit(absl::ToUnixNanos(now));
    if (!committed.ok() && std::exchange(last_failure, committed) != committed) {
      spdlog::error("cannot store what the ranks send: {}", std::string(committed.message()));
    }
    for (const Task& task : tasks) task.then(committed);
    std::this_thread::sleep_until(start + LingerFor(ingestor_.connected_ranks()));
  }
}

}  // namespace rankmem
