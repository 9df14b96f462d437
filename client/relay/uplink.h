#pragma once

#include <absl/random/random.h>
#include <absl/time/time.h>

#include <functional>
#include <memory>
#include <string>

#include "client/relay/connection.h"
#include "client/relay/send_queue.h"

namespace rankmem::relay {

// Gets one stream's batches to the aggregator, over as many connections as that takes. It has no
// thread: its owner calls Poll regularly, and all else from the same thread.
class Uplink {
 public:
  // Told in one line when the aggregator is out of reach or refuses the stream; once for each.
  using OnTrouble = std::function<void(const std::string&)>;

  Uplink(std::string address, v1::Hello hello, Connection::OnResponse on_response,
         OnTrouble on_trouble);

  void Send(const v1::Batch& batch);
  // Sends what waits, and reconnects if it is time to.
  void Poll();
  // Polls until everything is acknowledged. Gives up after `patience` without progress.
  bool Drain(absl::Duration patience);

  size_t unacknowledged_bytes() const { return queue_.bytes(); }
  // The aggregator will never take this stream.
  bool refused() const { return refused_; }

 private:
  void NoteFailure(const grpc::Status& status);

  std::string address_;
  v1::Hello hello_;
  Connection::OnResponse on_response_;
  OnTrouble on_trouble_;
  std::unique_ptr<v1::IngestService::Stub> stub_;
  SendQueue queue_;
  std::unique_ptr<Connection> connection_;
  absl::BitGen random_;
  absl::Time next_try_ = absl::InfinitePast();
  bool warned_ = false;
  bool refused_ = false;
};

}  // namespace rankmem::relay
