// ReplayedRank acts as the relay of one rank of a load test. It has its own connection to the
// aggregator, writes a request whenever the one before has gone out, and connects again if its call
// breaks. A ReplayedStream says what the requests hold.
//
// GenerateLoad owns it, and calls it from one thread: with the time, and with each completion of
// the gRPC queue, whose tags are Operations.
#pragma once

#include <grpcpp/grpcpp.h>

#include <memory>

#include "client/transport/channel.h"
#include "rankmem/v1/ingest.grpc.pb.h"
#include "service/load/replayed_stream.h"

namespace rankmem::load {

// What all the ranks have sent and had acknowledged.
struct Totals {
  uint64_t steps = 0;
  uint64_t events = 0;
  uint64_t batches = 0;
  uint64_t requests = 0;
  uint64_t bytes = 0;
  // From when a paced rank's batch was ready until it was stored.
  int64_t longest_lag_ns = 0;
};

class ReplayedRank {
 public:
  // A rank has warmed up when this many of its steps are stored. The first steps are traced, and so
  // take long to analyse.
  static constexpr uint64_t kWarmUpSteps = 8;
  // It has caught up when, after that, a batch is stored within this time.
  static constexpr int64_t kCaughtUpNs = 1'000'000'000;

  struct Plan {
    transport::Target target;
    ReplayedStream::Options stream{};
    bool paced = false;  // If not, the rank's clock runs as fast as its batches are accepted.
  };

  // This changes only within Tick and Operation::Complete.
  struct Progress {
    int64_t due_ns = 0;  // Until then, Tick has nothing to do.
    bool warmed_up = false;
    bool caught_up = false;
    bool done = false;
  };

  struct Operation {
    ReplayedRank& rank;
    void (ReplayedRank::*handler)(bool ok, int64_t now_ns);
    bool pending = false;

    void Complete(bool ok, int64_t now_ns);
  };

  // The rank connects, and begins its first step, at `start_ns`.
  ReplayedRank(const Plan& plan, const Script& script, v1::Hello hello, int64_t start_ns,
               grpc::CompletionQueue& queue, Totals& totals);

  // Connects, or sends what is due.
  void Tick(int64_t now_ns);
  // Ends the stream after the step that is in progress.
  void Stop(int64_t now_ns) { stream_.StopAt(plan_.paced ? now_ns : 0); }
  void Cancel();

  uint32_t number() const { return hello_.rank(); }
  Progress progress() const;
  // Returns why the rank has given up, or OK.
  const absl::Status& failure() const { return failure_; }

 private:
  enum class State : uint8_t { kDisconnected, kAwaitingAnswer, kSending, kBroken, kDone };

  void Connect();
  void Write(v1::IngestRequest& request, int64_t now_ns);
  void Read();
  void SendWhatIsDue(int64_t now_ns);
  void NoteStored(const ReplayedStream::Stored& stored, int64_t now_ns);
  void FinishBrokenCall();
  void OnStarted(bool ok, int64_t now_ns);
  void OnWritten(bool ok, int64_t now_ns);
  void OnRead(bool ok, int64_t now_ns);
  void OnFinished(bool ok, int64_t now_ns);

  const Plan& plan_;
  v1::Hello hello_;
  grpc::CompletionQueue& queue_;
  Totals& totals_;
  ReplayedStream stream_;
  uint64_t steps_ = 0;  // that are stored
  bool caught_up_ = false;

  std::unique_ptr<v1::IngestService::Stub> stub_;
  std::unique_ptr<grpc::ClientContext> context_;
  std::unique_ptr<grpc::ClientAsyncReaderWriter<v1::IngestRequest, v1::IngestResponse>> call_;
  Operation start_{*this, &ReplayedRank::OnStarted};
  Operation write_{*this, &ReplayedRank::OnWritten};
  Operation read_{*this, &ReplayedRank::OnRead};
  Operation finish_{*this, &ReplayedRank::OnFinished};
  v1::IngestResponse response_;
  grpc::Status status_;
  absl::Status failure_;
  State state_ = State::kDisconnected;
  bool answered_ = false;  // whether the aggregator has ever answered
  int64_t next_try_ns_;
  int64_t written_ns_ = 0;
};

}  // namespace rankmem::load
