// WorkerPool has the threads that analyse ranks. It serves the runs in turn, and has one thread
// more than any one run may use. A run with a backlog, or with jobs that take long, therefore keeps
// no other run waiting.
//
// The IngestLoop owns it. It is thread-safe.
#pragma once

#include <condition_variable>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "aggregator/ingest/fair_queue.h"
#include "aggregator/model/mutex.h"

namespace rankmem {

// Returns the number of cores that this process may use, up to as many as one writer of the history
// can keep busy.
size_t DefaultThreadsPerRun();

class WorkerPool {
 public:
  explicit WorkerPool(size_t threads_per_run);
  WorkerPool(const WorkerPool&) = delete;
  WorkerPool& operator=(const WorkerPool&) = delete;
  // Finishes the jobs that have been posted.
  ~WorkerPool();

  // The jobs of one run begin in the order in which they are posted.
  void Post(const std::string& run, std::function<void()> work);

 private:
  struct Job {
    std::string run;
    std::function<void()> work;
  };

  void Work();
  // Waits for a job that may begin. Returns nothing when the thread is to end.
  std::optional<Job> Take();
  void NoteEnd(const Job& job);

  const size_t threads_per_run_;
  Mutex mutex_;
  std::condition_variable news_;
  FairQueue<Job> jobs_ ABSL_GUARDED_BY(mutex_);
  absl::flat_hash_map<std::string, size_t> busy_threads_ ABSL_GUARDED_BY(mutex_);  // by run
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::vector<std::thread> threads_;
};

}  // namespace rankmem
