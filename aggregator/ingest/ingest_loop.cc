#include "aggregator/ingest/ingest_loop.h"

#include <absl/time/clock.h>
#include <spdlog/spdlog.h>

#include <utility>

namespace rankmem {
namespace {

using Clock = std::chrono::steady_clock;

constexpr absl::Duration kTickInterval = absl::Seconds(1);

// A commit writes whole pages, so many ranks are cheaper if their messages wait for each other.
std::chrono::microseconds LingerFor(size_t ranks) {
  return std::chrono::microseconds(std::min<size_t>(25 * ranks, 100'000));
}

// Housekeeping gets more time in a busy round, since it must delete as fast as the ranks write.
Clock::duration TimeToCleanUp(Clock::duration work) {
  return std::max<Clock::duration>(std::chrono::milliseconds(10), work / 2);
}

void LogIfNew(std::string_view action, const absl::Status& status, absl::Status& last_failure) {
  if (!status.ok() && std::exchange(last_failure, status) != status)
    spdlog::error("cannot {}: {}", action, std::string(status.message()));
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
  if (!stopping_ && queue_.empty() && !ingestor_.clean_up_is_due())
    news_.wait_for(lock, absl::ToChronoMilliseconds(kTickInterval));
  tasks = std::exchange(queue_, {});
  return !stopping_ || !tasks.empty();
}

void IngestLoop::Run() {
  absl::Time last_tick = absl::Now();
  absl::Status commit_failure;
  absl::Status clean_up_failure;
  ingestor_.Recover(absl::ToUnixNanos(last_tick));
  for (std::vector<Task> tasks; Take(tasks);) {
    const Clock::time_point start = Clock::now();
    for (const Task& task : tasks) task.work(ingestor_);
    const absl::Time now = absl::Now();
    if (absl::AbsDuration(now - last_tick) >= kTickInterval) {
      ingestor_.Tick(absl::ToUnixNanos(last_tick = now));
    }
    const absl::Status committed = ingestor_.Commit(absl::ToUnixNanos(now));
    LogIfNew("store what the ranks send", committed, commit_failure);
    for (const Task& task : tasks) task.then(committed);

    const Clock::time_point deadline = Clock::now() + TimeToCleanUp(Clock::now() - start);
    const absl::Status cleaned =
        ingestor_.CleanUp(absl::ToUnixNanos(now), [&] { return Clock::now() < deadline; });
    LogIfNew("delete old history", cleaned, clean_up_failure);
    std::this_thread::sleep_until(start + LingerFor(ingestor_.connected_ranks()));
  }
}

}  // namespace rankmem
