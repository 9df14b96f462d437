#include "client/relay/send_queue.h"

#include <utility>

namespace rankmem::relay {

void SendQueue::Push(const v1::Batch& batch) {
  std::string serialized = batch.SerializeAsString();
  const absl::MutexLock lock(&mutex_);
  bytes_ += serialized.size();
  batches_.push_back(std::move(serialized));
}

std::optional<v1::Batch> SendQueue::After(uint64_t sequence) const {
  const absl::MutexLock lock(&mutex_);
  const uint64_t index = sequence > acknowledged_ ? sequence - acknowledged_ : 0;
  v1::Batch batch;
  if (index >= batches_.size() || !batch.ParseFromString(batches_[index])) return std::nullopt;
  return batch;
}

void SendQueue::Acknowledge(uint64_t sequence) {
  const absl::MutexLock lock(&mutex_);
  for (; acknowledged_ < sequence && !batches_.empty(); ++acknowledged_) {
    bytes_ -= batches_.front().size();
    batches_.pop_front();
  }
}

size_t SendQueue::bytes() const {
  const absl::MutexLock lock(&mutex_);
  return bytes_;
}

bool SendQueue::WaitUntilEmpty(absl::Duration timeout) const {
  const absl::MutexLock lock(&mutex_);
  return mutex_.AwaitWithTimeout(absl::Condition(this, &SendQueue::Empty), timeout);
}

}  // namespace rankmem::relay
