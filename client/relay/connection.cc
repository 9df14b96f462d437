#include "client/relay/connection.h"

#include <utility>

#include "client/ring/ring.h"
#include "proto/wire/protocol.h"

namespace rankmem::relay {

constexpr int64_t kHeartbeatIntervalNs = 1'000'000'000;

Connection::Connection(v1::IngestService::Stub& stub, const v1::Hello& hello, SendQueue& queue,
                       OnResponse on_response)
    : queue_(queue), on_response_(std::move(on_response)) {
  context_.AddMetadata(wire::kRunMetadataKey, wire::PercentEncode(hello.run()));
  stub.async()->Ingest(&context_, this);
  *request_.mutable_hello() = hello;
  request_.set_sent_ns(ring::NowNs());
  // Writes also start outside of gRPC's reactions, so the call is held open until it has failed
  // and no write is under way.
  AddHold();
  StartWrite(&request_);
  StartRead(&response_);
  StartCall();
}

Connection::~Connection() {
  context_.TryCancel();
  done_.WaitForNotification();
}

void Connection::Send() {
  if (PrepareRequest()) StartWrite(&request_);
}

bool Connection::PrepareRequest() {
  const absl::MutexLock lock(&mutex_);
  if (writing_ || closed_) return false;
  if (std::optional<v1::Batch> batch = queue_.After(sent_)) {
    sent_ = batch->sequence();
    *request_.mutable_batch() = std::move(*batch);
  } else if (ring::NowNs() - request_.sent_ns() >= kHeartbeatIntervalNs) {
    request_.clear_body();
  } else {
    return false;
  }
  request_.set_sent_ns(ring::NowNs());
  writing_ = true;
  return true;
}

void Connection::OnWriteDone(bool ok) {
  bool closed = false;
  {
    const absl::MutexLock lock(&mutex_);
    writing_ = false;
    closed = closed_;
  }
  if (closed) {
    RemoveHold();
  } else if (ok) {
    Send();
  }
}

void Connection::OnReadDone(bool ok) {
  if (ok) {
    answered_ = true;
    queue_.Acknowledge(response_.acknowledged());
    on_response_(response_);
    StartRead(&response_);
    return;
  }
  bool writing = false;
  {
    const absl::MutexLock lock(&mutex_);
    closed_ = true;
    writing = writing_;
  }
  if (!writing) RemoveHold();
}

void Connection::OnDone(const grpc::Status& status) {
  status_ = status;
  done_.Notify();
}

}  // namespace rankmem::relay
