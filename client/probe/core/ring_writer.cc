#include "client/probe/core/ring_writer.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <utility>

namespace rankmem::probe {

void RingWriter::WriteResync(ring::ResyncRecord header, std::deque<ring::Record> body) {
  ring::Mailbox& mailbox = ring_.mailbox();
  mailbox.resync_wanted = false;
  header.lost_events =
      std::min<uint64_t>(mailbox.lost_events.exchange(0), std::numeric_limits<uint32_t>::max());
  backlog_ = std::move(body);
  backlog_.push_front(std::bit_cast<ring::Record>(header));
  backlog_limit_ = backlog_.size() + ring_.capacity();
  state_ = State::kBacklog;
  Flush();
}

bool RingWriter::Flush() {
  while (!backlog_.empty() && ring_.Push(backlog_.front())) backlog_.pop_front();
  if (state_ == State::kBacklog && backlog_.empty()) state_ = State::kDirect;
  return state_ == State::kDirect;
}

void RingWriter::WriteSlowly(const ring::Record& record) {
  if (state_ == State::kBacklog && backlog_.size() < backlog_limit_) {
    backlog_.push_back(record);
    Flush();
    return;
  }
  if (state_ != State::kGap) {
    state_ = State::kGap;
    for (const ring::Record& waiting : backlog_) Drop(waiting);
    backlog_ = {};
    // Even a gap that swallows only a definition must show.
    if (record.kind >= ring::Kind::kText) ++ring_.mailbox().lost_events;
  }
  Drop(record);
}

void RingWriter::Drop(const ring::Record& record) {
  if (record.kind < ring::Kind::kText && record.kind != ring::Kind::kRestore) {
    ring_.mailbox().lost_events.fetch_add(1, std::memory_order_relaxed);
  }
}

}  // namespace rankmem::probe
