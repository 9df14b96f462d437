#pragma once

#include <condition_variable>
#include <filesystem>
#include <mutex>
#include <thread>

#include "aggregator/ingest/live_board.h"
#include "rankmem/v1/findings.pb.h"

namespace rankmem::metrics {

// Diagnoses the runs on the board as they go, and puts the counts there. Its thread reads snapshots
// of the store, so ingest never waits for it, and it works a twentieth of its time at most.
class Watcher {
 public:
  Watcher(std::filesystem::path data_directory, LiveBoard& board, v1::Thresholds thresholds);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

 private:
  void Run();
  void Diagnose(const std::string& run);
  // Returns false when the thread is to end.
  bool Rest(std::chrono::steady_clock::duration time);

  std::filesystem::path data_directory_;
  LiveBoard& board_;
  v1::Thresholds thresholds_;

  std::mutex mutex_;  // guards `stopping_`
  std::condition_variable news_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace rankmem::metrics
