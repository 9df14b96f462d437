#include "client/relay/send_queue.h"

#include <algorithm>
#include <utility>

namespace rankmem::relay {
namespace {

v1::Batch Parse(const std::string& bytes) {
  v1::Batch batch;
  if (!batch.ParseFromString(bytes) || !wire::CheckColumns(batch).ok()) batch.Clear();
  return batch;
}

}  // namespace

void SendQueue::Entries::Push(Entry entry) {
  bytes += sizeof(Entry) + entry.bytes.size();
  entries.push_back(std::move(entry));
}

SendQueue::Entry SendQueue::Entries::Pop() {
  Entry entry = std::move(entries.front());
  entries.pop_front();
  bytes -= sizeof(Entry) + entry.bytes.size();
  return entry;
}

void SendQueue::Push(const v1::Batch& batch) {
  events_ += batch.events().kinds_size();
  newest_.Push({batch.sequence(), batch.SerializeAsString()});
  Refill();
}

void SendQueue::Advance() {
  DropAcknowledged();
  Refill();
}

void SendQueue::DropAcknowledged() {
  const sync::ScopedLock lock(mutex_);
  while (OldestIsAcknowledged()) {
    const Entry entry = oldest_.Pop();
    if (entry.sequence <= last_dropped_) continue;  // a resync that this queue made
    const v1::Batch batch = Parse(entry.bytes);
    acknowledged_state_.Apply(batch);
    events_ -= batch.events().kinds_size();
    last_dropped_ = entry.sequence;
  }
  if (!std::exchange(resync_wanted_, false)) return;
  Entries all;
  for (const v1::Batch& batch : acknowledged_state_.AsResync())
    all.Push({batch.sequence(), batch.SerializeAsString()});
  while (!oldest_.entries.empty()) {
    if (Entry entry = oldest_.Pop(); entry.sequence > last_dropped_) all.Push(std::move(entry));
  }
  oldest_ = std::move(all);
}

void SendQueue::Refill() {
  while (!spool_->empty() || !newest_.entries.empty()) {
    if (const sync::ScopedLock lock(mutex_); oldest_.bytes >= memory_bytes_) break;
    std::optional<Entry> next;
    if (spool_->empty()) {
      next = newest_.Pop();
    } else if (std::optional<std::string> bytes = spool_->Pop()) {
      next = {Parse(*bytes).sequence(), *std::move(bytes)};
    }
    const sync::ScopedLock lock(mutex_);
    if (next && next->sequence > 0) oldest_.Push(*std::move(next));
  }
  while (!newest_.entries.empty() && spool_->Push(newest_.entries.front().bytes)) newest_.Pop();
}

bool SendQueue::empty() const {
  const sync::ScopedLock lock(mutex_);
  return oldest_.entries.empty() && spool_->empty() && newest_.entries.empty();
}

void SendQueue::WaitForAcknowledgement(std::chrono::milliseconds timeout) {
  const sync::ScopedLock lock(mutex_);
  acknowledgement_.wait_for(mutex_, timeout, [&] {
    mutex_.AssertHeld();
    return resync_wanted_ || OldestIsAcknowledged();
  });
}

void SendQueue::TakeAll(absl::FunctionRef<void(const v1::Batch&)> take) {
  DropAcknowledged();
  for (const v1::Batch& batch : acknowledged_state_.AsResync()) take(batch);
  for (; !empty(); Refill()) {
    const sync::ScopedLock lock(mutex_);
    while (!oldest_.entries.empty()) {
      if (const Entry entry = oldest_.Pop(); entry.sequence > last_dropped_)
        take(Parse(entry.bytes));
    }
  }
}

std::optional<v1::Batch> SendQueue::After(uint64_t sequence) const {
  const sync::ScopedLock lock(mutex_);
  const auto next = std::ranges::upper_bound(oldest_.entries, std::max(sequence, acknowledged_), {},
                                             &Entry::sequence);
  if (resync_wanted_ || next == oldest_.entries.end()) return std::nullopt;
  return Parse(next->bytes);
}

void SendQueue::Acknowledge(uint64_t sequence) {
  const sync::ScopedLock lock(mutex_);
  resync_wanted_ |= sequence < std::min(acknowledged_, last_dropped_);
  acknowledged_ = sequence;
  acknowledgement_.notify_one();
}

}  // namespace rankmem::relay
