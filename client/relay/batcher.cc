#include "client/relay/batcher.h"

#include <google/protobuf/util/json_util.h>

#include <bit>

#include "client/ring/ring.h"
#include "client/transport/intervals.h"

namespace rankmem::relay {
namespace {

// A relay that replaces a killed one may begin in the middle of the text. A resync follows then.
template <typename Message>
std::optional<Message> FromJson(const std::string& json) {
  Message message;
  if (!google::protobuf::util::JsonStringToMessage(json, &message).ok()) return std::nullopt;
  return message;
}

}  // namespace

using ring::Kind;

static_assert(static_cast<int>(Kind::kDeviceFree) == v1::EventKind_MAX);
static_assert(static_cast<int>(ring::Role::kLeaf) == v1::Role_MAX);
static_assert(static_cast<int>(ring::FrameKind::kTensor) == v1::FrameKind_MAX);

void Batcher::Add(const ring::Record& record) {
  if (record.kind == Kind::kText || record.kind == Kind::kPlacement ||
      record.kind == Kind::kCensus) {
    AddText(std::bit_cast<ring::TextRecord>(record));
  } else if (record.kind == Kind::kShape) {
    writer_.AddShape(record.allocation, record.site);
  } else if (record.kind == Kind::kSite) {
    AddSite(std::bit_cast<ring::SiteRecord>(record));
  } else if (record.kind == Kind::kResync) {
    BeginResync(std::bit_cast<ring::ResyncRecord>(record));
  } else if (record.kind == Kind::kReading) {
    sampler_.Note(std::bit_cast<ring::ReadingRecord>(record));
  } else if (record.kind == Kind::kDetail) {
    if (auto message = details_.Add(std::bit_cast<ring::DetailRecord>(record)))
      std::visit([&](auto& whole) { writer_.EndWith(std::move(whole)); }, *message);
  } else if (v1::EventKind_IsValid(static_cast<int>(record.kind))) {
    AddEvent(record);
  }
  if (writer_.full()) Flush();
}

void Batcher::Flush() {
  if (!writer_.empty()) sink_(Take());
}

void Batcher::End(v1::Ending ending, uint64_t lost_events, std::optional<uint32_t> signal) {
  readings_due_ns_ = 0;
  v1::Batch batch = Take();
  batch.set_ending(ending);
  batch.set_lost_events(lost_events);
  if (signal) batch.set_signal(*signal);
  batch.set_end_ns(ring::NowNs());
  sink_(std::move(batch));
}

void Batcher::AddEvent(const ring::Record& record) {
  if (record.kind == Kind::kReserved) sampler_.NoteReserved(record.device, record.bytes);
  if (record.kind == Kind::kEndStep) {
    ++steps_;
    readings_due_ns_ = 0;
  }
  writer_.AddEvent({.kind = static_cast<v1::EventKind>(record.kind),
                    .time_ns = record.time_ns,
                    .allocation = record.allocation,
                    .bytes = record.bytes,
                    .site = record.site,
                    .device = record.device,
                    .value = record.value});
}

v1::Batch Batcher::Take() {
  v1::Batch batch = writer_.Take();
  if (const int64_t now_ns = ring::NowNs(); now_ns >= readings_due_ns_) {
    *batch.mutable_readings() = sampler_.Read();
    readings_due_ns_ = now_ns + transport::kReadingIntervalNs;
  }
  return batch;
}

void Batcher::AddText(const ring::TextRecord& piece) {
  text_.append(piece.bytes.data(), std::min<size_t>(piece.size, piece.bytes.size()));
  if (piece.size >= piece.bytes.size()) return;
  std::string text = std::exchange(text_, {});
  if (piece.kind == Kind::kText) {
    writer_.AddText(std::move(text));
  } else if (piece.kind == Kind::kPlacement) {
    if (auto placement = FromJson<v1::Placement>(text)) writer_.SetPlacement(*std::move(placement));
  } else if (auto census = FromJson<v1::Census>(text)) {
    writer_.EndWith(*std::move(census));
  }
}

void Batcher::AddSite(const ring::SiteRecord& site) {
  writer_.AddSite({.parent = site.parent,
                   .kind = static_cast<v1::FrameKind>(site.frame_kind),
                   .name = site.name,
                   .file = site.file,
                   .line = site.line,
                   .column = site.column});
}

void Batcher::BeginResync(const ring::ResyncRecord& record) {
  Flush();
  text_.clear();
  details_ = {};
  v1::Checkpoint resync;
  resync.set_step(record.step);
  resync.set_lost_events(record.lost_events);
  resync.set_next_allocation(record.next_allocation);
  resync.set_time_ns(record.time_ns);
  writer_.Restart(resync);
}

}  // namespace rankmem::relay
