// A Connection is one call of IngestService.Ingest. It sends the Hello that identifies the rank
// and, once that is answered, whatever the SendQueue holds. It never blocks and never tries again:
// the Uplink that owns it makes a new Connection when this one is done.
//
// It sends a message only when the one before has been answered. The aggregator takes one message
// for each commit, so if it is busy, batches that go together wait less than they would in a row.
//
// The owner calls it from the relay's main thread, while gRPC calls the On... methods from its own.
#pragma once

#include <absl/synchronization/notification.h>
#include <grpcpp/grpcpp.h>

#include <atomic>
#include <functional>
#include <optional>

#include "client/relay/send_queue.h"
#include "client/sync/mutex.h"
#include "client/transport/channel.h"
#include "client/transport/repeat_encoder.h"
#include "rankmem/v1/ingest.grpc.pb.h"

namespace rankmem::relay {

class Connection : public grpc::ClientBidiReactor<v1::IngestRequest, v1::IngestResponse> {
 public:
  // This is called on one of gRPC's threads, after the queue has been told what the response
  // acknowledges.
  using OnResponse = std::function<void(const v1::IngestResponse&)>;

  Connection(v1::IngestService::Stub& stub, const transport::Target& target, const v1::Hello& hello,
             SendQueue& queue, OnResponse on_response);
  // Cancels the call, and waits until gRPC has let go of it.
  ~Connection() override;

  // Sends what is ready, or else a heartbeat if one is due. Call it regularly.
  void Send() RANKMEM_EXCLUDES(mutex_);

  bool done() const { return done_.HasBeenNotified(); }
  // Precondition: done().
  const grpc::Status& status() const { return status_; }
  // Returns whether the aggregator has answered at least once.
  bool answered() const { return answered_; }

 private:
  void OnWriteDone(bool ok) override;
  void OnReadDone(bool ok) override;
  void OnDone(const grpc::Status& status) override;
  void TakeNext() RANKMEM_REQUIRES(mutex_);
  // Fills `request_` and returns true if the caller is to write it.
  bool PrepareRequest() RANKMEM_EXCLUDES(mutex_);

  SendQueue& queue_;
  OnResponse on_response_;
  grpc::ClientContext context_;
  v1::IngestRequest request_;
  v1::IngestResponse response_;
  grpc::Status status_;
  absl::Notification done_;
  std::atomic<bool> answered_ = false;

  sync::Mutex mutex_;
  bool writing_ RANKMEM_GUARDED_BY(mutex_) = true;
  bool awaits_answer_ RANKMEM_GUARDED_BY(mutex_) = true;
  bool closed_ RANKMEM_GUARDED_BY(mutex_) = false;
  uint64_t sent_ RANKMEM_GUARDED_BY(mutex_) = 0;
  std::optional<transport::RepeatEncoder> repeat_encoder_ RANKMEM_GUARDED_BY(mutex_);
  // This batch is encoded already, and did not fit in the last request.
  std::optional<v1::Batch> next_ RANKMEM_GUARDED_BY(mutex_);
};

}  // namespace rankmem::relay
