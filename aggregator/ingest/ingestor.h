#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <memory>
#include <string>
#include <vector>

#include "aggregator/ingest/rank_pipeline.h"
#include "aggregator/store/retention.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem {

// Takes in the streams of all ranks. It has no thread and no socket: its owner passes it the
// messages and the time, from one thread, and acknowledges nothing before Commit has succeeded.
class Ingestor {
 public:
  static constexpr size_t kMaxHelloBytes = 65'536;
  static constexpr size_t kMaxConnectedRanks = 65'536;
  static constexpr size_t kMaxConnectedRuns = 1024;
  static constexpr uint32_t kMaxStepsToTrace = 1000;
  static constexpr size_t kRecoveriesAtOnce = 128;
  // A step that takes longer is stored this often as far as it has come.
  static constexpr int64_t kOpenStepIntervalNs = 5'000'000'000;

  // The ingestor's end of one connection. It starts out empty.
  class Link {
   private:
    friend class Ingestor;
    uint64_t stream_ = 0;
    uint64_t epoch_ = 0;
    std::shared_ptr<const wire::Pattern> pattern_;
  };

  Ingestor(store::Database& db, LiveBoard& board, store::Retention retention = {})
      : db_(db), board_(board), retention_(retention) {}

  // Stores the open steps that a crash has left in the journal, whose ranks may never come back.
  // Of many it leaves most to the ticks: a rank that is back by then needs none of this.
  void Recover(int64_t now_ns);

  // After an error, the connection is to be closed. `now_ns` is for a message that has had to wait.
  absl::StatusOr<v1::IngestResponse> Receive(Link& link, const v1::IngestRequest& request,
                                             int64_t received_ns,
                                             std::optional<int64_t> now_ns = std::nullopt);
  void Disconnect(Link& link, int64_t now_ns);

  // Passes the request on with the next answer to each of the run's ranks.
  absl::StatusOr<v1::TraceStepsResponse> TraceSteps(const v1::TraceStepsRequest& request);

  absl::StatusOr<v1::DeleteRunResponse> DeleteRun(const v1::DeleteRunRequest& request);

  // Call about once a second. It stores long and interrupted steps, and thins the history.
  void Tick(int64_t now_ns);

  size_t connected_ranks() const { return streams_.size(); }

  // If this fails, all since the last commit is undone, and every link has to connect anew.
  absl::Status Commit(int64_t now_ns);

 private:
  struct Stream {
    std::unique_ptr<RankPipeline> pipeline;
    int links = 0;
    uint32_t steps_to_trace = 0;
    absl::Status fault;  // the rank's
  };

  absl::Status RecoverSome(int64_t now_ns);
  absl::Status CheckRoom(const v1::Hello& hello) const;
  absl::Status Connect(Link& link, const v1::Hello& hello, int64_t now_ns);
  absl::StatusOr<std::unique_ptr<RankPipeline>> MakePipeline(const v1::Hello& hello,
                                                             int64_t now_ns);
  void RecallPeaks(const store::Enrolment& enrolment);
  Stream* Find(const Link& link);
  // Runs `write` in the open transaction, and remembers a failure of the store for Commit.
  absl::Status Write(absl::FunctionRef<absl::Status()> write);

  store::Database& db_;
  LiveBoard& board_;
  store::Retention retention_;
  absl::flat_hash_map<uint64_t, Stream> streams_;                        // those that are connected
  absl::flat_hash_map<std::string, std::weak_ptr<RunSites>> run_sites_;  // by name
  absl::flat_hash_map<std::string, std::weak_ptr<ClockOffset>> clocks_;
  PatternPool patterns_;
  std::vector<uint64_t> interrupted_;  // the streams that are yet to be recovered
  absl::Status store_failure_;
  uint64_t epoch_ = 1;  // counts the failed commits
};

}  // namespace rankmem
