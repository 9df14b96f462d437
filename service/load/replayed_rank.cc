#include "service/load/replayed_rank.h"

#include "proto/wire/batch.h"
#include "service/rpc/status.h"

namespace rankmem::load {

ReplayedRank::ReplayedRank(const Plan& plan, const BatchSequence& batches, v1::Hello hello,
                           double stagger, grpc::CompletionQueue& queue, Totals& totals)
    : plan_(plan),
      batches_(batches),
      hello_(std::move(hello)),
      stagger_(stagger),
      queue_(queue),
      totals_(totals) {}

void ReplayedRank::Tick(int64_t now_ns) {
  if (state_ == State::kDisconnected && now_ns >= next_try_ns_) Connect();
  if (state_ == State::kReady) SendWhatIsDue(now_ns);
}

void ReplayedRank::Cancel() {
  if (context_) context_->TryCancel();
}

void ReplayedRank::Connect() {
  if (!stub_) stub_ = v1::IngestService::NewStub(transport::Connect(plan_.target));
  call_.reset();
  context_ = std::make_unique<grpc::ClientContext>();
  transport::AddMetadata(*context_, plan_.target, hello_.run());
  pattern_ = nullptr;
  broken_ = false;
  state_ = State::kStarting;
  pending_ = 1;
  call_ = stub_->AsyncIngest(context_.get(), &queue_, this);
}

void ReplayedRank::SendRequest(int64_t now_ns) {
  // Without a pace the events run ahead of the clock, which then must not be compared.
  if (plan_.step_interval_ns > 0) request_.set_sent_ns(now_ns);
  state_ = State::kWaiting;
  pending_ = 2;
  call_->Write(request_, this);
  call_->Read(&response_, this);
  v1::IngestRequest().Swap(&request_);  // it is serialized, and thousands of them would add up
}

void ReplayedRank::OnCompletion(bool ok, int64_t now_ns) {
  broken_ |= !ok;
  if (--pending_ > 0) return;
  if (state_ == State::kFinishing) {
    HandleEndOfCall(now_ns);
  } else if (broken_) {
    state_ = State::kFinishing;
    pending_ = 1;
    call_->Finish(&status_, this);
  } else if (state_ == State::kStarting) {
    *request_.mutable_hello() = hello_;
    SendRequest(now_ns);
  } else {
    HandleResponse(now_ns);
  }
}

void ReplayedRank::HandleEndOfCall(int64_t now_ns) {
  constexpr int64_t kRetryNs = 500'000'000;
  const bool transient = status_.error_code() == grpc::UNAVAILABLE ||
                         status_.error_code() == grpc::CANCELLED || status_.ok();
  if (answered_ && transient) {
    state_ = State::kDisconnected;
    next_try_ns_ = now_ns + static_cast<int64_t>(kRetryNs * (1 + stagger_));
    return;
  }
  failure_ = rpc::ExplainFailure(plan_.target.address, status_);
  state_ = State::kDone;
}

void ReplayedRank::HandleResponse(int64_t now_ns) {
  answered_ = true;
  for (next_ = response_.acknowledged(); counted_ < std::min(next_, sent_); ++counted_) {
    const uint64_t step = batches_.StepAt(counted_);
    totals_.events += batches_.At(counted_).events;
    totals_.steps += batches_.Has(counted_ + 1) ? batches_.StepAt(counted_ + 1) - step : 0;
    if (paced_from_ns_ > 0)
      totals_.longest_lag_ns = std::max(totals_.longest_lag_ns, now_ns - DueNs(step));
  }
  state_ = State::kReady;
  if (last_sequence_ > next_) last_sequence_ = 0;  // it was lost with the call
  if (last_sequence_ > 0) {
    state_ = State::kDone;
    Cancel();
    return;
  }
  if (plan_.step_interval_ns > 0 && paced_from_ns_ == 0 && warmed_up()) {
    const int64_t interval_ns = plan_.step_interval_ns;
    paced_from_ns_ = (now_ns / interval_ns + 1) * interval_ns +
                     static_cast<int64_t>(stagger_ * static_cast<double>(interval_ns));
  }
  SendWhatIsDue(now_ns);
}

int64_t ReplayedRank::DueNs(uint64_t step) const {
  return paced_from_ns_ +
         static_cast<int64_t>(step - std::min(step, kWarmUpSteps)) * plan_.step_interval_ns;
}

void ReplayedRank::SendWhatIsDue(int64_t now_ns) {
  size_t bytes = 0;
  while (last_sequence_ == 0 && AddNextBatch(now_ns, bytes)) {
  }
  if (request_.batches().empty()) return;
  totals_.bytes += request_.ByteSizeLong();
  SendRequest(now_ns);
}

bool ReplayedRank::AddNextBatch(int64_t now_ns, size_t& bytes) {
  const uint64_t index = next_ + request_.batches_size();
  const bool more = batches_.Has(index) && batches_.StepAt(index) < plan_.steps;
  const bool paced = more && plan_.step_interval_ns > 0 && batches_.StepAt(index) >= kWarmUpSteps;
  if (paced && paced_from_ns_ == 0) return false;
  const int64_t due_ns = paced ? DueNs(batches_.StepAt(index)) : now_ns;
  if (!more || due_ns > stop_ns_) {
    v1::Batch& last = *request_.add_batches();
    last.set_sequence(index + 1);
    last.set_ending(v1::ENDING_STOPPED);
    last_sequence_ = index + 1;
    return false;
  }
  if (due_ns > now_ns) return false;

  const BatchSequence::Entry& entry = batches_.At(index);
  const int64_t length_ns = entry.end_ns - entry.start_ns;
  const int64_t start_ns =
      clock_ns_ == 0 || paced ? std::max(due_ns - length_ns, clock_ns_) / 1000 * 1000 : clock_ns_;
  v1::Batch batch = batches_.MakeBatch(index, hello_.rank(), start_ns - entry.start_ns);
  if (entry.pattern && entry.pattern.get() != pattern_)
    batch.mutable_repetition()->set_pattern(*entry.pattern);
  if (!wire::AddIfRoom(request_, bytes, batch)) return false;
  if (entry.pattern) pattern_ = entry.pattern.get();
  clock_ns_ = start_ns + length_ns;
  sent_ = index + 1;
  if (batch.ending() != v1::ENDING_UNSPECIFIED) last_sequence_ = index + 1;
  return true;
}

}  // namespace rankmem::load
