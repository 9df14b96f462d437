// RingWriter writes records to the ring, and decides what happens when the ring is full, since
// training must never wait for the relay.
//
// The first record that does not fit begins a gap. In a gap all records are dropped, and the events
// among them are counted. A resync ends the gap. Since a resync may be larger than the ring, it
// waits in a backlog with whatever follows it, and moves into the ring as the relay makes room.
//
// The Recorder owns the writer, and the probe's lock guards it.
#pragma once

#include <deque>

#include "client/probe/core/inlining.h"
#include "client/ring/ring.h"

namespace rankmem::probe {

class RingWriter {
 public:
  explicit RingWriter(ring::Ring& ring) : ring_(ring) {}

  void Write(const ring::Record& record) {
    if (state_ != State::kDirect || !ring_.Push(record)) WriteSlowly(record);
  }

  // Returns true if there is room again after a gap, or if the relay has asked for a resync.
  bool WantsResync() {
    if (state_ == State::kGap) return !over_half_full();
    return state_ == State::kDirect &&
           ring_.mailbox().resync_wanted.load(std::memory_order_relaxed);
  }

  // Writes `header`, with the loss filled in, and then `body`.
  void WriteResync(ring::ResyncRecord header, std::deque<ring::Record> body);

  // Moves as much of the backlog into the ring as fits. Returns whether all is in the ring now.
  bool Flush();

  bool over_half_full() { return ring_.size() > ring_.capacity() / 2; }
  // Returns how many records can be written without a loss.
  size_t room() { return state_ == State::kDirect ? ring_.capacity() - ring_.size() : 0; }

 private:
  enum class State : uint8_t { kDirect, kBacklog, kGap };

  RANKMEM_RARE void WriteSlowly(const ring::Record& record);
  void Drop(const ring::Record& record);

  ring::Ring& ring_;
  State state_ = State::kDirect;
  std::deque<ring::Record> backlog_;
  size_t backlog_limit_ = 0;
};

}  // namespace rankmem::probe
