#include "client/relay/uplink.h"

#include <absl/time/clock.h>
#include <fmt/format.h>

#include <utility>

#include "proto/wire/channel.h"

namespace rankmem::relay {
namespace {

bool IsPermanent(grpc::StatusCode code) {
  return code == grpc::INVALID_ARGUMENT || code == grpc::FAILED_PRECONDITION ||
         code == grpc::UNAUTHENTICATED || code == grpc::PERMISSION_DENIED ||
         code == grpc::UNIMPLEMENTED;
}

}  // namespace

Uplink::Uplink(std::string address, v1::Hello hello, Connection::OnResponse on_response,
               OnTrouble on_trouble)
    : address_(std::move(address)),
      hello_(std::move(hello)),
      on_response_(std::move(on_response)),
      on_trouble_(std::move(on_trouble)),
      stub_(v1::IngestService::NewStub(wire::Connect(address_))) {}

void Uplink::Send(const v1::Batch& batch) {
  if (!refused_) queue_.Push(batch);
}

void Uplink::Poll() {
  if (connection_ && connection_->done()) {
    NoteFailure(connection_->status());
    connection_.reset();
    // Jitter, so that the ranks of a large job do not all come back at once.
    next_try_ = absl::Now() + absl::Milliseconds(absl::Uniform(random_, 100, 1000));
  }
  if (connection_) {
    connection_->Send();
  } else if (!refused_ && absl::Now() >= next_try_) {
    connection_ = std::make_unique<Connection>(*stub_, hello_, queue_, on_response_);
  }
}

bool Uplink::Drain(absl::Duration patience) {
  absl::Time deadline = absl::Now() + patience;
  for (size_t left = queue_.bytes(); !refused_ && absl::Now() < deadline;) {
    Poll();
    if (queue_.WaitUntilEmpty(absl::Milliseconds(20))) return true;
    if (const size_t now_left = queue_.bytes(); now_left < std::exchange(left, now_left)) {
      deadline = absl::Now() + patience;
    }
  }
  return false;
}

void Uplink::NoteFailure(const grpc::Status& status) {
  if (IsPermanent(status.error_code())) {
    refused_ = true;
    on_trouble_(fmt::format("the aggregator at {} refused rank {}: {}", address_, hello_.rank(),
                            status.error_message()));
  } else if (!connection_->answered() && !std::exchange(warned_, true)) {
    on_trouble_(fmt::format(
        "no aggregator answers at {}; training goes on. Start one with `rankmem serve`", address_));
  }
}

}  // namespace rankmem::relay
