#include "service/load/replayed_stream.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "client/transport/intervals.h"

namespace rankmem::load {
namespace {

int64_t RoundUp(int64_t number, int64_t unit) { return (number + unit - 1) / unit * unit; }

// Adds up to a quarter, and never the same in two steps in a row.
void VarySizes(v1::EventColumns& events, uint64_t step, uint32_t rank) {
  const uint64_t share = 1 + (step * 89 + uint64_t{rank} * 37) % 251;
  for (uint64_t& bytes : *events.mutable_sizes()) bytes += share + bytes * share / 1024;
}

}  // namespace

ReplayedStream::ReplayedStream(const Script& script, Options options, uint32_t rank,
                               int64_t start_ns)
    : script_(script),
      options_(options),
      rank_(rank),
      next_{.start_ns = start_ns},
      flush_ns_(start_ns) {}

void ReplayedStream::BeginConnection() {
  sent_ = 0;
  if (options_.repeats && !options_.vary) follower_.emplace();
}

void ReplayedStream::Fill(v1::IngestRequest& request, int64_t now_ns) {
  size_t bytes = 0;
  while (sent_ < unacknowledged_.size() || CutNext(now_ns)) {
    const Cut& cut = unacknowledged_[sent_];
    bytes += EstimateBytes(cut);
    if (!wire::HasRoom(request, bytes)) return;
    *request.add_batches() = MakeBatch(cut);
    ++sent_;
  }
}

bool ReplayedStream::CutNext(int64_t now_ns) {
  while (!ended_ && flush_ns_ <= now_ns) {
    const bool stops = next_.position == EncodedStep::Position() && next_.start_ns >= stop_ns_;
    if (stops || next_.index == script_.size()) {
      CutOther(stops ? MakeStop(next_.start_ns) : script_.MakeEnding(next_.start_ns));
      ended_ = true;
      return true;
    }
    const EncodedStep& step = script_.At(next_.index);
    const EncodedStep::Position to = step.EndOfBatch(next_.position, flush_ns_ - next_.start_ns);
    if (to != next_.position || to == step.end()) {
      CutUpTo(to);
      return true;
    }
    const int64_t event_ns = next_.start_ns + step.TimeAfter(to.event + 1);
    const int64_t end_ns = next_.start_ns + step.TimeAfter(step.end().event);
    SleepUntil(
        std::min(end_ns, std::max(event_ns, flush_ns_ + transport::kUnfinishedStepIntervalNs)));
  }
  return false;
}

void ReplayedStream::CutUpTo(EncodedStep::Position to) {
  const bool ends_step = to == script_.At(next_.index).end();
  const bool has_readings = ends_step || flush_ns_ >= readings_due_ns_;
  if (has_readings) readings_due_ns_ = flush_ns_ + transport::kReadingIntervalNs;
  unacknowledged_.push_back({++last_sequence_, flush_ns_, next_, to, has_readings});
  found_events_ = true;
  next_.position = to;
  if (ends_step) next_ = {next_.index + 1, next_.start_ns + script_.LengthNsAt(next_.index)};
}

void ReplayedStream::CutOther(v1::Batch batch) {
  unacknowledged_.push_back({.sequence = ++last_sequence_,
                             .flush_ns = flush_ns_,
                             .from = next_,
                             .other = std::make_unique<v1::Batch>(std::move(batch))});
}

// Goes on to the first flush from the given time on. A relay flushes when it wakes and finds that
// the aggregator's interval has passed.
void ReplayedStream::SleepUntil(int64_t time_ns) {
  const auto interval_ns = [&](bool found_events) {
    const int poll_ms = transport::PollIntervalMs(next_.index, found_events);
    return RoundUp(std::max(requested_interval_ms_, 1U), poll_ms) * 1'000'000;
  };
  flush_ns_ += interval_ns(std::exchange(found_events_, false));
  if (flush_ns_ < time_ns) flush_ns_ += RoundUp(time_ns - flush_ns_, interval_ns(false));
}

size_t ReplayedStream::EstimateBytes(const Cut& cut) const {
  if (cut.other) return cut.other->ByteSizeLong();
  const EncodedStep& step = script_.At(cut.from.index);
  return follower_ && follower_->Follows(step, cut.from.position, cut.to)
             ? cut.to.event - cut.from.position.event
             : step.EstimateBytes(cut.from.position, cut.to);
}

v1::Batch ReplayedStream::MakeBatch(const Cut& cut) {
  v1::Batch batch;
  if (cut.other) {
    batch = *cut.other;
    if (follower_) follower_->NoteOtherBatch();
  } else {
    const auto& [index, start_ns, from] = cut.from;
    const EncodedStep& step = script_.At(index);
    batch = follower_ ? follower_->MakeBatch(step, from, cut.to, start_ns)
                      : step.MakeBatch(from, cut.to, start_ns);
    if (const auto& readings = step.readings(); readings && cut.has_readings)
      *batch.mutable_readings() = *readings;
    if (options_.vary && batch.has_events() && index > 0)
      VarySizes(*batch.mutable_events(), script_.NumberAt(index), rank_);
  }
  batch.set_sequence(cut.sequence);
  return batch;
}

ReplayedStream::Stored ReplayedStream::HandleResponse(const v1::IngestResponse& response) {
  requested_interval_ms_ = response.flush_interval_ms();
  if (response.acknowledged() < std::exchange(acknowledged_, response.acknowledged()))
    ResyncBeforeUnacknowledged();

  Stored stored;
  while (!unacknowledged_.empty() && unacknowledged_.front().sequence <= acknowledged_) {
    if (const Cut& cut = unacknowledged_.front(); !cut.other) {
      const EncodedStep& step = script_.At(cut.from.index);
      stored.steps += cut.to == step.end() && step.finished() ? 1 : 0;
      stored.events += cut.to.event - cut.from.position.event;
      stored.oldest_flush_ns = stored.oldest_flush_ns.value_or(cut.flush_ns);
    }
    unacknowledged_.pop_front();
    if (sent_ > 0) --sent_;
  }
  if (response.send_checkpoint() && !ended_ && resync_sequence_ <= acknowledged_) {
    for (v1::Batch& batch : MakeResync(next_)) CutOther(std::move(batch));
    resync_sequence_ = last_sequence_;
  }
  return stored;
}

std::vector<v1::Batch> ReplayedStream::MakeResync(const Place& place) const {
  if (place.index == script_.size()) return {};
  const int64_t elapsed_ns = script_.At(place.index).TimeAfter(place.position.event);
  return script_.MakeResync(place.index, place.position, place.start_ns + elapsed_ns);
}

// As in a relay's SendQueue, the resync takes the numbers of the last batches that were dropped.
void ReplayedStream::ResyncBeforeUnacknowledged() {
  const auto is_resync = [](const Cut& cut) {
    return cut.other && cut.other->ending() == v1::ENDING_UNSPECIFIED;
  };
  while (!unacknowledged_.empty() && is_resync(unacknowledged_.front()))
    unacknowledged_.pop_front();
  const bool idle = unacknowledged_.empty();
  const Place place = idle ? next_ : unacknowledged_.front().from;
  uint64_t sequence = idle ? last_sequence_ : unacknowledged_.front().sequence - 1;
  std::vector<v1::Batch> resync = MakeResync(place);
  if (resync.size() > sequence) return;
  for (v1::Batch& batch : resync | std::views::reverse) {
    unacknowledged_.push_front({.sequence = sequence--,
                                .from = place,
                                .other = std::make_unique<v1::Batch>(std::move(batch))});
  }
}

}  // namespace rankmem::load
