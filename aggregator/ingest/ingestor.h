// Ingestor takes in the messages of all ranks, and keeps a RankStream for each connected one. It is
// the only writer of the history.
//
// It has no thread, socket or clock of its own. The IngestLoop owns it and passes it messages and
// the time, all on the ingest thread. No answer may be sent before Commit has succeeded, because a
// rank forgets a batch once it is acknowledged.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <memory>
#include <string>
#include <vector>

#include "aggregator/ingest/rank_stream.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem {

class Ingestor {
 public:
  static constexpr size_t kMaxHelloBytes = 65'536;
  static constexpr size_t kMaxConnectedRanks = 65'536;
  static constexpr size_t kMaxConnectedRuns = 1024;
  static constexpr uint32_t kMaxStepsToTrace = 1000;
  static constexpr size_t kRecoveriesAtOnce = 128;

  // What the ingestor remembers of one network connection. The caller makes a new one for each
  // connection, and passes it with every message.
  class Connection {
   private:
    friend class Ingestor;
    uint64_t stream_ = 0;
    uint64_t epoch_ = 0;
    ConnectionContext context_;
  };

  Ingestor(history::Writer& history, LiveRuns& live, history::Retention retention = {})
      : history_(history), live_(live), retention_(retention) {}

  // Stores the steps in progress that a crash has left in journals, since their ranks may never
  // come back. If there are many, it leaves most to Tick: a rank that is back by then needs none of
  // this.
  void Recover(int64_t now_ns);

  // After an error, the caller must close the connection. `now_ns` differs from `received_ns` for a
  // message that has had to wait.
  absl::StatusOr<v1::IngestResponse> Receive(Connection& connection,
                                             const v1::IngestRequest& request, int64_t received_ns,
                                             std::optional<int64_t> now_ns = std::nullopt);
  void Disconnect(Connection& connection, int64_t now_ns);

  // Passes the request on with the next answer to each of the run's ranks.
  absl::StatusOr<v1::TraceStepsResponse> TraceSteps(const v1::TraceStepsRequest& request);

  // The run is gone from all answers at once. CleanUp then gives back its space.
  absl::StatusOr<v1::DeleteRunResponse> DeleteRun(const v1::DeleteRunRequest& request);

  // Stores long and interrupted steps, and makes CleanUp due. Call this about once a second.
  void Tick(int64_t now_ns);

  size_t connected_ranks() const { return ranks_.size(); }

  // If this fails, everything since the last commit is undone, and every rank has to connect again.
  absl::Status Commit(int64_t now_ns);

  // Applies retention and removes deleted runs, in slices, for as long as `has_time` allows. It has
  // a transaction of its own, so a failure costs no rank its connection. Precondition: all changes
  // have been committed.
  absl::Status CleanUp(int64_t now_ns, absl::FunctionRef<bool()> has_time);
  bool clean_up_is_due() const { return clean_up_is_due_; }
  // Returns whether deleted runs still take up space or, if they do and CleanUp fails, its error.
  absl::StatusOr<bool> IsDeleting();

 private:
  struct ConnectedRank {
    std::unique_ptr<RankStream> stream;
    int connections = 0;  // A rank's new connection can arrive before its old one has timed out.
    uint32_t steps_to_trace = 0;
    absl::Status fault;  // why the rank's messages are refused
  };

  void RecoverSome(int64_t now_ns);
  absl::Status RecoverStream(uint64_t id, int64_t now_ns);
  absl::Status CheckRoom(const v1::Hello& hello) const;
  absl::Status Connect(Connection& connection, const v1::Hello& hello, int64_t now_ns);
  absl::StatusOr<std::unique_ptr<RankStream>> OpenStream(const v1::Hello& hello, int64_t now_ns);
  ConnectedRank* Find(const Connection& connection);
  // Runs `write` unless the history has failed, and remembers such a failure for Commit. Bad input
  // and damaged rows are not failures of the history, and concern only the caller.
  absl::Status Write(absl::FunctionRef<absl::Status()> write);

  history::Writer& history_;
  LiveRuns& live_;
  history::Retention retention_;
  absl::flat_hash_map<uint64_t, ConnectedRank> ranks_;                  // by the id of the stream
  absl::flat_hash_map<std::string, std::weak_ptr<ConnectedRun>> runs_;  // by name
  absl::flat_hash_map<std::string, std::weak_ptr<ClockOffset>> clocks_;
  std::vector<uint64_t> interrupted_;  // the streams that are yet to be recovered
  absl::Status history_failure_;
  absl::Status clean_up_failure_;
  bool clean_up_is_due_ = false;
  uint64_t epoch_ = 1;  // counts the failed commits
};

}  // namespace rankmem
