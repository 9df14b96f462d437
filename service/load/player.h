#pragma once

#include <grpcpp/grpcpp.h>

#include <limits>
#include <memory>

#include "client/transport/channel.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/load/script.h"

namespace rankmem::load {

// What all players have sent and had acknowledged.
struct Tally {
  uint64_t steps = 0;
  uint64_t events = 0;
  uint64_t bytes = 0;
  // From when a paced step was due until it was stored.
  int64_t longest_lag_ns = 0;
};

// One made-up rank, with a connection of its own. It has one message under way at most, and
// connects again if its call breaks. Its owner passes it the completions of `queue`, whose tag it
// is, and the time; all on one thread.
class Player {
 public:
  // So many steps go as fast as they can, whatever the pace: they are traced, and dear.
  static constexpr uint64_t kFirstSteps = 8;

  struct Plan {
    transport::Target target;
    int64_t step_interval_ns = 0;  // 0: no pace
    uint64_t steps = std::numeric_limits<uint64_t>::max();
  };

  // `phase` is from 0 to 1: when within an interval its steps are due.
  Player(const Plan& plan, const Script& script, v1::Hello hello, double phase,
         grpc::CompletionQueue& queue, Tally& tally);

  // Connects, or sends what is due. The first call starts it.
  void Tick(int64_t now_ns);
  void OnCompletion(bool ok, int64_t now_ns);
  // It ends its stream after the steps that are due.
  void Stop(int64_t now_ns) { stop_ns_ = std::min(stop_ns_, now_ns); }
  void Cancel();

  bool joined() const {
    return done() || (script_.Has(next_) && script_.StepAt(next_) >= kFirstSteps);
  }
  bool done() const { return state_ == State::kDone; }
  // Why it has given up, if it has.
  const absl::Status& failure() const { return failure_; }

 private:
  enum class State : uint8_t { kAway, kStarting, kWaiting, kReady, kFinishing, kDone };

  void Connect();
  void Exchange(int64_t now_ns);
  void SendWhatIsDue(int64_t now_ns);
  bool AddNext(int64_t now_ns, size_t& bytes);
  void TakeAnswer(int64_t now_ns);
  void TakeStatus(int64_t now_ns);
  int64_t DueNs(uint64_t step) const;

  const Plan& plan_;
  const Script& script_;
  v1::Hello hello_;
  double phase_;
  grpc::CompletionQueue& queue_;
  Tally& tally_;

  std::unique_ptr<v1::IngestService::Stub> stub_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::IngestRequest, v1::IngestResponse>> call_;
  v1::IngestRequest request_;
  v1::IngestResponse response_;
  grpc::Status status_;
  absl::Status failure_;
  State state_ = State::kAway;
  int pending_ = 0;  // operations
  bool broken_ = false;
  bool answered_ = false;       // ever
  uint64_t last_sequence_ = 0;  // of the batch that ends the stream, once that is sent
  int64_t next_try_ns_ = 0;

  const std::string* pattern_ = nullptr;  // the connection's
  uint64_t next_ = 0;                     // the first line that is not acknowledged
  uint64_t sent_ = 0;                     // the first that has not been sent
  uint64_t counted_ = 0;                  // the lines in the tally
  int64_t clock_ns_ = 0;                  // the end of the last line that was sent
  int64_t paced_from_ns_ = 0;
  int64_t stop_ns_ = std::numeric_limits<int64_t>::max();
};

}  // namespace rankmem::load
