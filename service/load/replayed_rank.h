// ReplayedRank acts as one rank of a load test. It has its own connection to the aggregator, keeps
// at most one message in flight, and reconnects if its call breaks.
//
// GenerateLoad owns it, and calls it from one thread: with the time, and with each completion of
// the gRPC queue that has this object as its tag.
#pragma once

#include <grpcpp/grpcpp.h>

#include <limits>
#include <memory>

#include "client/transport/channel.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/load/batch_sequence.h"

namespace rankmem::load {

// What all the ranks have sent and had acknowledged.
struct Totals {
  uint64_t steps = 0;
  uint64_t events = 0;
  uint64_t bytes = 0;
  // From when a paced step was due until it was stored.
  int64_t longest_lag_ns = 0;
};

class ReplayedRank {
 public:
  // A rank warms up by sending this many steps without a pace. They are traced, and so take long
  // to analyse.
  static constexpr uint64_t kWarmUpSteps = 8;

  struct Plan {
    transport::Target target;
    int64_t step_interval_ns = 0;  // 0 sends the steps as fast as they are accepted
    uint64_t steps = std::numeric_limits<uint64_t>::max();
  };

  // `stagger`, from 0 to 1, says when within each interval this rank's step is due.
  ReplayedRank(const Plan& plan, const BatchSequence& batches, v1::Hello hello, double stagger,
               grpc::CompletionQueue& queue, Totals& totals);

  // Connects, or sends what is due. The first call starts it.
  void Tick(int64_t now_ns);
  void OnCompletion(bool ok, int64_t now_ns);
  // Ends the stream after the steps that are due.
  void Stop(int64_t now_ns) { stop_ns_ = std::min(stop_ns_, now_ns); }
  void Cancel();

  bool warmed_up() const {
    return done() || (batches_.Has(next_) && batches_.StepAt(next_) >= kWarmUpSteps);
  }
  bool done() const { return state_ == State::kDone; }
  // Returns why the rank has given up, or OK.
  const absl::Status& failure() const { return failure_; }

 private:
  enum class State : uint8_t { kDisconnected, kStarting, kWaiting, kReady, kFinishing, kDone };

  void Connect();
  void SendRequest(int64_t now_ns);
  void SendWhatIsDue(int64_t now_ns);
  bool AddNextBatch(int64_t now_ns, size_t& bytes);
  void HandleResponse(int64_t now_ns);
  void HandleEndOfCall(int64_t now_ns);
  int64_t DueNs(uint64_t step) const;

  const Plan& plan_;
  const BatchSequence& batches_;
  v1::Hello hello_;
  double stagger_;
  grpc::CompletionQueue& queue_;
  Totals& totals_;

  std::unique_ptr<v1::IngestService::Stub> stub_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::IngestRequest, v1::IngestResponse>> call_;
  v1::IngestRequest request_;
  v1::IngestResponse response_;
  grpc::Status status_;
  absl::Status failure_;
  State state_ = State::kDisconnected;
  int pending_ = 0;  // gRPC operations that have not completed
  bool broken_ = false;
  bool answered_ = false;       // whether the aggregator has ever answered
  uint64_t last_sequence_ = 0;  // of the batch that ends the stream, once that is sent
  int64_t next_try_ns_ = 0;

  const std::string* pattern_ = nullptr;  // the last one sent on this connection
  uint64_t next_ = 0;                     // the first entry that is not acknowledged
  uint64_t sent_ = 0;                     // the first that has not been sent
  uint64_t counted_ = 0;                  // the entries in the totals
  int64_t clock_ns_ = 0;                  // the end of the last entry that was sent
  int64_t paced_from_ns_ = 0;
  int64_t stop_ns_ = std::numeric_limits<int64_t>::max();
};

}  // namespace rankmem::load
