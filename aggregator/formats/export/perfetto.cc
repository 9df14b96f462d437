// This writer makes a trace for ui.perfetto.dev. Each rank is a process, with its steps, its
// operators where they were traced, and a graph for each device and each category on it. All times
// are on the aggregator's clock.

#include <map>

#include "aggregator/formats/export/changes.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/aligned_step.h"
#include "rankmem/perfetto/v1/trace.pb.h"

namespace rankmem::exporting {
namespace {

namespace trace = perfetto::v1;

class RankWriter {
 public:
  RankWriter(const ExportTask& task, const query::AlignedStep::Rank& rank)
      : task_(task), follower_(task.steps.devices), process_((rank.key.rank + uint64_t{1}) << 32U) {
    trace::Track& track = *NewPacket().mutable_track();
    track.set_id(process_);
    track.mutable_process()->set_pid(static_cast<int32_t>(rank.key.rank) + 1);  // 0 is the kernel's
    track.mutable_process()->set_name(notices::WithLabels(
        fmt::format("rank {}{}{}", rank.key.rank, rank.host.empty() ? "" : " on ", rank.host),
        task.selection.notices));
    Send();
  }

  void AddStep(const std::vector<Chunk>& chunks, int64_t clock_offset_ns) {
    if (chunks.empty()) return;
    Begin("steps", follower_.Advance(chunks.front().start_ns + clock_offset_ns),
          fmt::format("step {}", chunks.front().step));
    for (const Chunk& chunk : chunks) {
      follower_.Follow(
          chunk, clock_offset_ns, [&](const Change& change) { AddChange(change); },
          [&](const Event& event, int64_t time_ns) { AddOperator(event, time_ns); });
    }
    const int64_t end_ns = follower_.Advance(chunks.back().end_ns + clock_offset_ns);
    for (const auto& [name, track] : tracks_) {
      while (track.level > 0 && !track.is_counter) End(name, end_ns);
    }
  }

 private:
  struct Track {
    uint64_t id = 0;
    bool is_counter = false;
    int64_t level = 0;  // a graph's value, or the number of open slices
  };

  void AddChange(const Change& change) {
    const std::string device = DeviceName(change.allocation.device);
    const auto bytes =
        static_cast<int64_t>(change.adds() ? change.allocation.bytes : -change.allocation.bytes);
    Count(fmt::format("{} {}", device, NameOf(change.allocation.category)), change.time_ns, bytes);
    if (change.kind != Change::Kind::kLeaveCategory && change.kind != Change::Kind::kJoinCategory) {
      Count(device, change.time_ns, bytes);
    }
  }

  void AddOperator(const Event& event, int64_t time_ns) {
    const std::string track = fmt::format("thread {}", event.thread);
    if (event.kind == v1::EVENT_KIND_BEGIN_OPERATOR) {
      Begin(track, time_ns, std::string(task_.sites[event.subject].name));
    } else if (TrackNamed(track, false).level > 0) {
      End(track, time_ns);
    }
  }

  void Count(const std::string& name, int64_t time_ns, int64_t by_bytes) {
    Track& track = TrackNamed(name, true);
    NewEvent(trace::EVENT_TYPE_COUNTER, track, time_ns).set_value(track.level += by_bytes);
    Send();
  }

  void Begin(const std::string& name, int64_t time_ns, const std::string& title) {
    Track& track = TrackNamed(name, false);
    ++track.level;
    NewEvent(trace::EVENT_TYPE_BEGIN, track, time_ns).set_name(title);
    Send();
  }

  void End(const std::string& name, int64_t time_ns) {
    Track& track = tracks_[name];
    --track.level;
    NewEvent(trace::EVENT_TYPE_END, track, time_ns);
    Send();
  }

  Track& TrackNamed(const std::string& name, bool is_counter) {
    constexpr uint32_t kBytes = 3;
    const auto [entry, is_new] =
        tracks_.try_emplace(name, Track{process_ + tracks_.size() + 1, is_counter});
    if (is_new) {
      trace::Track& track = *NewPacket().mutable_track();
      track.set_id(entry->second.id);
      track.set_parent(process_);
      track.set_name(name);
      if (is_counter) track.mutable_counter()->set_unit(kBytes);
      Send();
    }
    return entry->second;
  }

  trace::Event& NewEvent(trace::EventType type, const Track& track, int64_t time_ns) {
    trace::Packet& packet = NewPacket();
    packet.set_timestamp(time_ns);
    packet.mutable_event()->set_type(type);
    packet.mutable_event()->set_track(track.id);
    return *packet.mutable_event();
  }

  trace::Packet& NewPacket() {
    trace::Packet& packet = *pending_.add_packets();
    packet.set_sequence(1);
    return packet;
  }

  void Send() {
    task_.output.Write(pending_.SerializeAsString());
    pending_.Clear();
  }

  const ExportTask& task_;
  ChangeFollower follower_;
  uint64_t process_;  // its track, after which the rank's others are numbered
  std::map<std::string, Track> tracks_;
  trace::Trace pending_;
};

}  // namespace

absl::Status WritePerfetto(const ExportTask& task) {
  std::map<uint32_t, RankWriter> writers;
  std::optional<uint64_t> last_step;
  history::StepFilter filter = task.steps;
  filter.devices = {kCpu, kCpu};
  return ForEachRow(task, filter, [&](const history::StepRecord& row) -> absl::Status {
    if (std::exchange(last_step, row.key.step) == row.key.step) return absl::OkStatus();
    RANKMEM_ASSIGN_OR_RETURN(
        const auto step, query::AlignStep(task.history, task.selection, row.key.step, filter.rank));
    for (const query::AlignedStep::Rank& rank : step.ranks) {
      RANKMEM_ASSIGN_OR_RETURN(const auto chunks,
                               task.history.ReadChunks(rank.key, task.sites.size()));
      writers.try_emplace(rank.key.rank, task, rank)
          .first->second.AddStep(chunks, rank.clock_offset_ns);
    }
    return absl::OkStatus();
  });
}

}  // namespace rankmem::exporting
