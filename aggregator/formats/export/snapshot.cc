// This writer makes a CUDA snapshot for pytorch.org/memory_viz. The history has addresses only
// where the allocator's layout was recorded. A snapshot that has such a moment ends there, with the
// true segments. Any other allocation gets a made-up address and a segment of its own. The viewer's
// timeline is therefore always true, and its picture of the cache only at that last moment.

#include <absl/container/flat_hash_map.h>

#include <map>
#include <utility>

#include "aggregator/formats/export/changes.h"
#include "aggregator/formats/export/true_layout.h"
#include "aggregator/formats/pickle_opcodes.h"
#include "aggregator/model/status_macros.h"
#include "proto/wire/little_endian.h"

namespace rankmem::exporting {
namespace {

// Writes protocol 4, with only the opcodes that the viewer's own reader knows.
class Pickler {
 public:
  explicit Pickler(Output& output) : output_(output) {
    Put(pickle::kProtocol);
    PutNumber(4, 1);
  }

  void Put(pickle::Opcode opcode) { PutNumber(opcode, 1); }

  void Put(uint64_t number) {
    const bool small = number <= INT32_MAX;
    Put(small ? pickle::kSigned32 : pickle::kLong);
    if (!small) PutNumber(sizeof(number), 1);
    PutNumber(number, small ? 4 : sizeof(number));
  }

  void Put(std::string_view text) {
    Once(texts_[std::string(text)], [&] {
      Put(pickle::kText32);
      PutNumber(text.size(), 4);
      output_.Write(text);
    });
  }

  // `value` is a number, a text, or a function that writes one value.
  void Field(std::string_view key, const auto& value) {
    Put(key);
    if constexpr (requires { value(); }) {
      value();
    } else {
      Put(value);
    }
    Put(pickle::kSetItem);
  }

  // Writes a value the first time, and a reference to it after that.
  void Once(std::optional<uint32_t>& memo, absl::FunctionRef<void()> write) {
    if (memo) {
      Put(pickle::kGet32);
      PutNumber(*memo, 4);
      return;
    }
    write();
    Put(pickle::kMemoize);
    memo = memos_++;
  }

 private:
  void PutNumber(uint64_t number, size_t bytes) {
    output_.Write(wire::ToLittleEndian(number, bytes));
  }

  Output& output_;
  absl::flat_hash_map<std::string, std::optional<uint32_t>> texts_;
  uint32_t memos_ = 0;
};

class SnapshotWriter {
 public:
  SnapshotWriter(const ExportTask& task, std::optional<TrueLayout> truth)
      : task_(task), truth_(std::move(truth)), out_(task.output), stacks_(task.sites.size()) {
    if (!truth_ || truth_->layout.segments.empty()) return;
    const v1::Segment& last = truth_->layout.segments.back().segment;
    next_address_ += last.address() + last.bytes();
  }

  absl::Status Write() {
    absl::Status status;
    out_.Put(pickle::kEmptyDict);
    out_.Field("device_traces", [&] {
      out_.Put(pickle::kEmptyList);
      for (uint64_t index = 0; index <= DeviceIndex(); ++index) {
        out_.Put(pickle::kEmptyList);
        if (index == DeviceIndex()) status = WriteTrace();
        out_.Put(pickle::kAppend);
      }
    });
    out_.Field("segments", [&] {
      out_.Put(pickle::kEmptyList);
      WriteSegments();
    });
    out_.Field("rankmem", [&] {
      out_.Put(pickle::kEmptyDict);
      out_.Field("rank", uint64_t{task_.steps.rank.value_or(0)});
      out_.Field("device", DeviceName(task_.steps.devices.first));
      if (truth_) out_.Field("layout", v1::LayoutReason_Name(truth_->layout.reason));
      for (const auto& [kind, text] : notices::List(task_.selection.notices))
        out_.Field(kind, text);
      if (const v1::Rank& rank = task_.selection.ranks.front().description;
          rank.has_simulated_gpu())
        out_.Field("simulated_gpu", rank.simulated_gpu());
    });
    out_.Put(pickle::kStop);
    return status;
  }

 private:
  struct Block {
    uint64_t address = 0;
    Allocation allocation;
    bool has_own_segment = true;
  };

  // The viewer knows only GPUs.
  uint64_t DeviceIndex() const {
    const Device device = task_.steps.devices.first;
    return device == kCpu || device == kUnknownDevice ? 0 : device - 1;
  }

  absl::Status WriteTrace() {
    const auto append = [&](const Change& change) {
      time_us_ = change.time_ns / 1000;
      if (change.kind == Change::Kind::kFree) {
        const Block block = live_.extract(change.id).mapped();
        for (const char* action : {"free_requested", "free_completed", "segment_free"})
          AppendEntry(action, block);
      } else if (change.kind == Change::Kind::kOld || change.kind == Change::Kind::kAllocate) {
        const Block& block = live_[change.id] = Place(change);
        if (block.has_own_segment) AppendEntry("segment_alloc", block);
        AppendEntry("alloc", block);
      }
    };
    RANKMEM_RETURN_IF_ERROR(ForEachChange(task_, append, truth_ ? truth_->moment : Moment()));
    if (truth_ && truth_->failure.bytes() > 0 && !truth_->failure.reading().has_library())
      AppendEntry("oom", {0, {.bytes = truth_->failure.bytes(), .site = truth_->failed_site}});
    // The viewer fails on a trace with categories if `unknown` is not among them.
    AppendEntry("snapshot", {});
    return absl::OkStatus();
  }

  Block Place(const Change& change) {
    if (truth_) {
      if (const auto known = truth_->addresses.find(change.id); known != truth_->addresses.end())
        return {known->second, change.allocation, false};
    }
    const uint64_t end = next_address_ + std::max<uint64_t>(change.allocation.bytes, 1);
    return {std::exchange(next_address_, end), change.allocation};
  }

  void AppendEntry(std::string_view action, const Block& block) {
    out_.Put(pickle::kEmptyDict);
    out_.Field("action", action);
    out_.Field("addr", block.address);
    out_.Field("size", block.allocation.bytes);
    out_.Field("stream", uint64_t{0});
    out_.Field("time_us", time_us_);
    if (action == "oom" && truth_) out_.Field("device_free", truth_->failure.device_free_bytes());
    WriteOrigin(block.allocation);
    out_.Put(pickle::kAppend);
  }

  void WriteSegments() {
    for (const auto& [id, block] : live_) by_address_[block.address] = &block.allocation;
    if (truth_) {
      for (const PlacedSegment& segment : truth_->layout.segments) AppendSegment(segment);
    }
    for (const auto& [id, block] : live_) {
      if (!block.has_own_segment) continue;
      PlacedSegment own{.segment = {}, .blocks = {{block.address, block.allocation.bytes}}};
      own.segment.set_address(block.address);
      own.segment.set_bytes(block.allocation.bytes);
      AppendSegment(own);
    }
  }

  // Returns null for a free block.
  const Allocation* AllocationIn(const PlacedBlock& block) const {
    const auto found = by_address_.find(block.address);
    return found == by_address_.end() ? nullptr : found->second;
  }

  void AppendSegment(const PlacedSegment& placed) {
    const v1::Segment& segment = placed.segment;
    uint64_t requested_bytes = 0;
    for (const PlacedBlock& block : placed.blocks) {
      if (const Allocation* allocation = AllocationIn(block)) requested_bytes += allocation->bytes;
    }
    out_.Put(pickle::kEmptyDict);
    out_.Field("device", DeviceIndex());
    out_.Field("address", segment.address());
    out_.Field("stream", segment.stream());
    out_.Field("segment_type", placed.small ? "small" : "large");
    if (segment.expandable()) out_.Field("is_expandable", [&] { out_.Put(pickle::kTrue); });
    if (truth_) {
      out_.Field("segment_pool_id", [&] {
        out_.Put(segment.pool().first());
        out_.Put(segment.pool().second());
        out_.Put(pickle::kTuple2);
      });
    }
    out_.Field("total_size", segment.bytes());
    for (const char* key : {"allocated_size", "active_size"})
      out_.Field(key, segment.bytes() - placed.free_bytes);
    out_.Field("requested_size", requested_bytes);
    out_.Field("blocks", [&] {
      out_.Put(pickle::kEmptyList);
      for (const PlacedBlock& block : placed.blocks) AppendBlock(block);
    });
    out_.Put(pickle::kAppend);
  }

  void AppendBlock(const PlacedBlock& block) {
    const Allocation* allocation = AllocationIn(block);
    out_.Put(pickle::kEmptyDict);
    out_.Field("address", block.address);
    out_.Field("size", block.bytes);
    out_.Field("requested_size", allocation ? allocation->bytes : 0);
    out_.Field("state", allocation ? "active_allocated" : "inactive");
    WriteOrigin(allocation ? *allocation : Allocation());
    out_.Put(pickle::kAppend);
  }

  void WriteOrigin(const Allocation& allocation) {
    out_.Field("category", NameOf(allocation.category));
    out_.Field("frames",
               [&] { out_.Once(stacks_[allocation.site], [&] { WriteStack(allocation.site); }); });
  }

  void WriteStack(SiteId site) {
    out_.Put(pickle::kEmptyList);
    for (; site != 0; site = task_.sites[site].parent) {
      const Frame& frame = task_.sites[site];
      out_.Put(pickle::kEmptyDict);
      out_.Field("filename", frame.file);
      out_.Field("line", uint64_t{frame.line});
      out_.Field("name", frame.name);
      out_.Put(pickle::kAppend);
    }
  }

  const ExportTask& task_;
  std::optional<TrueLayout> truth_;
  Pickler out_;
  std::vector<std::optional<uint32_t>> stacks_;                  // memos, by site
  std::map<uint64_t, Block> live_;                               // by id
  absl::flat_hash_map<uint64_t, const Allocation*> by_address_;  // of those, at the end
  uint64_t next_address_ = 4096;
  uint64_t time_us_ = 0;
};

}  // namespace

absl::Status WriteSnapshot(const ExportTask& task) {
  RANKMEM_ASSIGN_OR_RETURN(std::optional<TrueLayout> truth, FindTrueLayout(task));
  if (truth && truth->layout.reason != v1::LAYOUT_REASON_SNAPSHOT) {
    task.output.remark =
        fmt::format("up to the allocator's segments at the {} in step {}",
                    truth->layout.reason == v1::LAYOUT_REASON_FAILURE ? "failure" : "retry",
                    truth->moment.step);
  }
  return SnapshotWriter(task, std::move(truth)).Write();
}

}  // namespace rankmem::exporting
