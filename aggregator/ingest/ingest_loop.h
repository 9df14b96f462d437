// IngestLoop runs the ingest thread, which is the only one that touches the Ingestor. In each round
// it does all the work that has queued up, commits it to the history in one transaction, and only
// then lets the callers answer their ranks. Under load, many batches therefore share the cost of
// one commit. The round ends with housekeeping, which deletes old history for a limited time.
//
// The Server owns the loop, and gRPC's threads post the work.
#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <thread>
#include <vector>

#include "aggregator/ingest/ingestor.h"
#include "aggregator/model/mutex.h"

namespace rankmem {

class IngestLoop {
 public:
  using Work = std::function<void(Ingestor&)>;
  // Gets the result of the commit.
  using Then = std::function<void(const absl::Status&)>;

  IngestLoop(history::Writer& history, LiveRuns& live, history::Retention retention);
  IngestLoop(const IngestLoop&) = delete;
  IngestLoop& operator=(const IngestLoop&) = delete;
  // Finishes what has been posted.
  ~IngestLoop();

  // Thread-safe. Both functions run on the loop's thread, and may post more.
  void Post(Work work, Then then);

  // Posts `work`, and waits for its result and the commit. Not for the loop's own thread.
  template <typename Result>
  absl::StatusOr<Result> Await(const std::function<absl::StatusOr<Result>(Ingestor&)>& work) {
    absl::StatusOr<Result> result;
    auto committed = std::make_shared<std::promise<absl::Status>>();
    Post([&](Ingestor& ingestor) { result = work(ingestor); },
         [committed](const absl::Status& status) { committed->set_value(status); });
    if (absl::Status status = committed->get_future().get(); !status.ok()) return status;
    return result;
  }

 private:
  struct Task {
    Work work;
    Then then;
  };

  void Run();
  // Waits for a second at most, and not at all while housekeeping is due. Returns false when the
  // loop is to end.
  bool Take(std::vector<Task>& tasks);

  Ingestor ingestor_;
  Mutex mutex_;
  std::condition_variable news_;
  std::vector<Task> queue_ ABSL_GUARDED_BY(mutex_);
  bool stopping_ ABSL_GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace rankmem
