#include "aggregator/ingest/worker_pool.h"

#include <pthread.h>
#include <sched.h>

#include <algorithm>
#include <utility>

namespace rankmem {

size_t DefaultThreadsPerRun() {
  constexpr int kMost = 16;
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) != 0) return kMost;  // The set is too small.
  return std::min(CPU_COUNT(&cores), kMost);
}

WorkerPool::WorkerPool(size_t threads_per_run) : threads_per_run_(threads_per_run) {
  while (threads_.size() <= threads_per_run) threads_.emplace_back(&WorkerPool::Work, this);
}

WorkerPool::~WorkerPool() {
  {
    const MutexLock lock(mutex_);
    stopping_ = true;
  }
  news_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void WorkerPool::Post(const std::string& run, std::function<void()> work) {
  {
    const MutexLock lock(mutex_);
    jobs_.Push(run, {run, std::move(work)});
    // One of the run's own threads will come to this job.
    const auto busy = busy_threads_.find(run);
    if (busy != busy_threads_.end() && busy->second == threads_per_run_) return;
  }
  news_.notify_one();
}

void WorkerPool::Work() {
  pthread_setname_np(pthread_self(), "analysis");
  while (const std::optional<Job> job = Take()) {
    job->work();
    NoteEnd(*job);
  }
}

std::optional<WorkerPool::Job> WorkerPool::Take() {
  MutexLock lock(mutex_);
  const auto is_below_its_limit =
      [&](const std::string& run) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_) {
        const auto busy = busy_threads_.find(run);
        return busy == busy_threads_.end() || busy->second < threads_per_run_;
      };
  std::optional<Job> job;
  while (!(job = jobs_.Pop(is_below_its_limit)) && !stopping_) news_.wait(lock);
  if (job) ++busy_threads_[job->run];
  return job;
}

void WorkerPool::NoteEnd(const Job& job) {
  const MutexLock lock(mutex_);
  if (--busy_threads_[job.run] == 0) busy_threads_.erase(job.run);
}

}  // namespace rankmem
