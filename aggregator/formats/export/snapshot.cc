// This writer makes a CUDA snapshot for pytorch.org/memory_viz. The history has no addresses, so
// each allocation gets a made-up address and an allocator segment of its own. The viewer's timeline
// is therefore true, but its picture of the allocator's cache is not.

#include <absl/container/flat_hash_map.h>

#include <map>

#include "aggregator/formats/export/changes.h"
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
  explicit SnapshotWriter(const ExportTask& task)
      : task_(task), out_(task.output), stacks_(task.sites.size()) {}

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
      for (const auto& [id, block] : live_) AppendSegment(block);
    });
    out_.Field("rankmem", [&] {
      out_.Put(pickle::kEmptyDict);
      out_.Field("rank", uint64_t{task_.steps.rank.value_or(0)});
      out_.Field("device", DeviceName(task_.steps.devices.first));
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
  };

  // The viewer knows only GPUs.
  uint64_t DeviceIndex() const {
    const Device device = task_.steps.devices.first;
    return device == kCpu || device == kUnknownDevice ? 0 : device - 1;
  }

  absl::Status WriteTrace() {
    RANKMEM_RETURN_IF_ERROR(ForEachChange(task_, [&](const Change& change) {
      time_us_ = change.time_ns / 1000;
      if (change.kind == Change::Kind::kFree) {
        const Block block = live_.extract(change.id).mapped();
        for (const char* action : {"free_requested", "free_completed", "segment_free"})
          AppendEntry(action, block);
      } else if (change.kind == Change::Kind::kOld || change.kind == Change::Kind::kAllocate) {
        const Block& block = live_[change.id] = {next_address_, change.allocation};
        next_address_ += std::max<uint64_t>(change.allocation.bytes, 1);
        for (const char* action : {"segment_alloc", "alloc"}) AppendEntry(action, block);
      }
    }));
    // The viewer fails on a trace with categories if `unknown` is not among them.
    AppendEntry("snapshot", {});
    return absl::OkStatus();
  }

  void AppendEntry(std::string_view action, const Block& block) {
    out_.Put(pickle::kEmptyDict);
    out_.Field("action", action);
    out_.Field("addr", block.address);
    out_.Field("size", block.allocation.bytes);
    out_.Field("stream", uint64_t{0});
    out_.Field("time_us", time_us_);
    WriteOrigin(block.allocation);
    out_.Put(pickle::kAppend);
  }

  void AppendSegment(const Block& block) {
    const uint64_t bytes = block.allocation.bytes;
    out_.Put(pickle::kEmptyDict);
    out_.Field("device", DeviceIndex());
    out_.Field("address", block.address);
    out_.Field("stream", uint64_t{0});
    out_.Field("segment_type", "large");
    for (const char* key : {"total_size", "allocated_size", "active_size", "requested_size"})
      out_.Field(key, bytes);
    out_.Field("blocks", [&] {
      out_.Put(pickle::kEmptyList);
      out_.Put(pickle::kEmptyDict);
      out_.Field("address", block.address);
      out_.Field("size", bytes);
      out_.Field("requested_size", bytes);
      out_.Field("state", "active_allocated");
      WriteOrigin(block.allocation);
      out_.Put(pickle::kAppend);
    });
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
  Pickler out_;
  std::vector<std::optional<uint32_t>> stacks_;  // memos, by site
  std::map<uint64_t, Block> live_;               // by id, and so in the order of address
  uint64_t next_address_ = 4096;
  uint64_t time_us_ = 0;
};

}  // namespace

absl::Status WriteSnapshot(const ExportTask& task) { return SnapshotWriter(task).Write(); }

}  // namespace rankmem::exporting
