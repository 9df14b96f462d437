#pragma once

#include <absl/base/thread_annotations.h>
#include <absl/synchronization/mutex.h>

#include <functional>
#include <thread>
#include <vector>

#include "aggregator/ingest/ingestor.h"

namespace rankmem::rpc {

// The one thread that touches the Ingestor. It does all the work that has queued up, commits once,
// and only then lets anyone answer; so the busier it is, the fewer commits it needs.
class IngestLoop {
 public:
  using Work = std::function<void(Ingestor&)>;
  // Gets the result of the commit.
  using Then = std::function<void(const absl::Status&)>;

  IngestLoop(store::Database& db, LiveBoard& board);
  IngestLoop(const IngestLoop&) = delete;
  IngestLoop& operator=(const IngestLoop&) = delete;
  // Finishes what has been posted.
  ~IngestLoop();

  // Thread-safe. Both functions run on the loop's thread, and may post more.
  void Post(Work work, Then then);

 private:
  struct Task {
    Work work;
    Then then;
  };

  void Run();
  // Waits for a second at most. Returns false when the loop is to end.
  bool Take(std::vector<Task>& tasks);
  bool HasNews() const ABSL_SHARED_LOCKS_REQUIRED(mutex_) { return stopping_ || !queue_.empty(); }

  Ingestor ingestor_;
  absl::Mutex mutex_;
  std::vector<Task> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankmem::rpc
