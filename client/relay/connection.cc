#include "client/relay/connection.h"

#include <utility>

#include "client/ring/ring.h"
#include "client/transport/intervals.h"
#include "client/transport/settings.h"

namespace rankmem::relay {

Connection::Connection(v1::IngestService::Stub& stub, const transport::Target& target,
                       const v1::Hello& hello, SendQueue& queue, OnResponse on_response)
    : queue_(queue), on_response_(std::move(on_response)) {
  if (transport::Setting("RANKMEM_REPEATS") != "off") repeat_encoder_.emplace();
  transport::AddMetadata(context_, target, hello.run());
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

void Connection::TakeNext() {
  if (next_) return;
  next_ = queue_.After(sent_);
  if (!next_) return;
  sent_ = next_->sequence();
  if (repeat_encoder_) repeat_encoder_->Encode(*next_);
}

bool Connection::PrepareRequest() {
  const sync::ScopedLock lock(mutex_);
  if (writing_ || closed_ || awaits_answer_) return false;
  request_.clear_hello();
  request_.clear_batches();
  size_t bytes = 0;
  for (TakeNext(); next_ && wire::AddIfRoom(request_, bytes, *next_); TakeNext()) next_.reset();
  if (request_.batches().empty() &&
      ring::NowNs() - request_.sent_ns() < transport::kHeartbeatIntervalNs)
    return false;
  request_.set_sent_ns(ring::NowNs());
  writing_ = awaits_answer_ = true;
  return true;
}

void Connection::OnWriteDone(bool ok) {
  bool closed = false;
  {
    const sync::ScopedLock lock(mutex_);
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
    queue_.Acknowledge(response_.acknowledged());
    answered_ = true;
    on_response_(response_);
    {
      const sync::ScopedLock lock(mutex_);
      awaits_answer_ = false;
    }
    Send();
    StartRead(&response_);
    return;
  }
  bool writing = false;
  {
    const sync::ScopedLock lock(mutex_);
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
