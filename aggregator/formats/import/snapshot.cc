// This reader takes the file of `torch.cuda.memory._dump_snapshot`. The file has the allocator's
// segments at the end, and for each device a trace of what led there. The trace may begin mid-run.
// A block is older than the trace if the trace frees it without having allocated it, or if it is in
// the segments and not in the trace.

#include <absl/container/flat_hash_map.h>
#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <ranges>

#include "aggregator/formats/import/pickle.h"
#include "aggregator/formats/import/readers.h"
#include "aggregator/formats/import/snapshot_segments.h"

namespace rankmem::import {
namespace {

using Value = Pickle::Value;

// Returns the X of a C++ frame's name that begins `prefix X suffix`, or an empty text.
std::string_view Between(std::string_view name, std::string_view prefix, std::string_view suffix) {
  if (!name.starts_with(prefix)) return {};
  name.remove_prefix(prefix.size());
  const std::string_view word = name.substr(0, name.find_first_of(":(<"));
  return name.substr(word.size()).starts_with(suffix) ? word : std::string_view();
}

// `mul_Tensor` is an overload of `aten::mul`.
std::string OperatorName(std::string_view symbol) {
  const auto capital = std::ranges::find_if(symbol, absl::ascii_isupper) - symbol.begin();
  if (capital > 1 && symbol[capital - 1] == '_' && std::cmp_less(capital, symbol.size()))
    symbol = symbol.substr(0, capital - 1);
  return fmt::format("aten::{}", symbol);
}

class SnapshotReader {
 public:
  explicit SnapshotReader(const Pickle& pickle) : pickle_(pickle) {}

  ParsedFile Read(const Progress& progress) {
    // The oldest snapshots are only the list of segments.
    const Value root = pickle_.root();
    const Value segments =
        root.type == Pickle::Type::kList ? root : pickle_.Field(root, "segments");
    if (segments.type != Pickle::Type::kList)
      throw Malformed("the file is a pickle, but not a CUDA snapshot: it has no segments");
    ReadOwnNotes(pickle_.Field(root, "rankmem"));
    std::map<int64_t, std::vector<Value>> segments_by_device;
    for (const Value& segment : pickle_.Items(segments)) {
      segments_by_device[Pickle::Integer(pickle_.Field(segment, "device")).value_or(0)].push_back(
          segment);
    }
    const std::span<const Value> traces = pickle_.Items(pickle_.Field(root, "device_traces"));
    for (size_t index = 0; index < traces.size(); ++index) {
      if (!pickle_.Items(traces[index]).empty())
        segments_by_device.try_emplace(static_cast<int64_t>(index));
    }
    if (segments_by_device.empty()) throw Malformed("the snapshot is empty");
    for (const auto& [index, own_segments] : segments_by_device) {
      if (index < 0 || index >= kUnknownDevice - 1)
        throw Malformed(fmt::format("the snapshot has the invalid device number {}", index));
      device_ = own_device_.value_or(index + 1);
      ReadDevice(own_segments,
                 pickle_.Items(std::cmp_less(index, traces.size()) ? traces[index] : Value{}),
                 progress);
    }
    std::ranges::stable_sort(parsed_.changes, {}, &ParsedFile::Change::time_ns);
    Conclude();
    return std::move(parsed_);
  }

 private:
  // Reads the fields that `rankmem export` adds because the format has no place for them.
  void ReadOwnNotes(Value notes) {
    const auto devices = ParseDevices(std::string(pickle_.Text(pickle_.Field(notes, "device"))));
    if (devices.ok() && devices->first == devices->last) own_device_ = devices->first;
    has_true_segments_ = !own_device_ || !pickle_.Text(pickle_.Field(notes, "layout")).empty();
    constexpr size_t kMaxGpuNameBytes = 64;
    parsed_.simulated_gpu =
        pickle_.Text(pickle_.Field(notes, "simulated_gpu")).substr(0, kMaxGpuNameBytes);
    if (const auto rank = Pickle::Integer(pickle_.Field(notes, "rank"))) {
      parsed_.rank = std::clamp<int64_t>(*rank, 0, UINT32_MAX);
    }
  }

  uint64_t Number(Value record, std::string_view key) const {
    const std::optional<int64_t> number = Pickle::Integer(pickle_.Field(record, key));
    if (!number || *number < 0)
      throw Malformed(
          fmt::format("the file is not a CUDA snapshot: a record has no valid '{}'", key));
    return *number;
  }

  void CountRecord() {
    if (++records_ > kMaxEvents)
      throw Malformed(fmt::format("the snapshot has more than the limit of {} events", kMaxEvents));
  }

  void ReadDevice(const std::vector<Value>& segments, std::span<const Value> trace,
                  const Progress& progress) {
    uint64_t reserved = 0;
    for (const Value& segment : segments) reserved += Number(segment, "total_size");
    bool frees_complete = false;
    std::optional<size_t> last_failure;
    time_ns_ = 0;
    for (const Value& entry : std::views::reverse(trace)) {
      CountRecord();
      if (!last_failure && pickle_.Text(pickle_.Field(entry, "action")) == "oom")
        last_failure = &entry - trace.data();
      reserved -= ReserveChange(entry);
      frees_complete |= pickle_.Text(pickle_.Field(entry, "action")) == "free_completed";
      time_ns_ = TimeOf(entry).value_or(time_ns_);
    }
    live_.clear();
    NoteReserved(reserved);
    for (size_t i = 0; i < trace.size(); ++i) {
      const std::optional<int64_t> time_ns = TimeOf(trace[i]);
      time_ns_ = std::max(time_ns_, time_ns.value_or(time_ns_ + 1));
      has_times_ |= time_ns.has_value();
      if (const uint64_t change = ReserveChange(trace[i]); change != 0)
        NoteReserved(reserved += change);
      ReadEntry(trace[i], frees_complete ? "free_completed" : "free_requested");
      if (i == last_failure) NoteLayout(v1::LAYOUT_REASON_FAILURE, segments, trace.subspan(i + 1));
      if (i % 65536 == 0) progress(static_cast<double>(i) / static_cast<double>(trace.size()));
    }
    for (const Value& segment : segments) ReadOldBlocks(segment);
    if (!last_failure) NoteLayout(v1::LAYOUT_REASON_SNAPSHOT, segments, {});
  }

  void NoteLayout(v1::LayoutReason reason, std::span<const Value> segments,
                  std::span<const Value> later) {
    if (!has_true_segments_ || device_ == kCpu || parsed_.layouts.contains(device_)) return;
    v1::Layout& layout = parsed_.layouts[device_] = SegmentsBefore(pickle_, segments, later);
    layout.set_reason(reason);
    parsed_.Add(time_ns_, ParsedFile::kLayout, {.device = device_});
  }

  std::optional<int64_t> TimeOf(Value entry) const {
    const std::optional<int64_t> time_us = Pickle::Integer(pickle_.Field(entry, "time_us"));
    if (!time_us || *time_us < 0 || *time_us > INT64_MAX / 2000) return std::nullopt;
    return *time_us * 1000;
  }

  // Returns by how much the entry changes the reserved memory. A decrease wraps around.
  uint64_t ReserveChange(Value entry) const {
    const std::string_view action = pickle_.Text(pickle_.Field(entry, "action"));
    if (action == "segment_alloc" || action == "segment_map") return Number(entry, "size");
    return action == "segment_free" || action == "segment_unmap" ? -Number(entry, "size") : 0;
  }

  void NoteReserved(uint64_t bytes) {
    // An export's segments are made up, and a trace that disagrees with the segments goes below 0.
    if (!own_device_ && bytes <= INT64_MAX) {
      parsed_.Add(time_ns_, v1::EVENT_KIND_RESERVED, {.bytes = bytes, .device = device_});
    }
  }

  void ReadEntry(Value entry, std::string_view freeing_action) {
    const std::string_view action = pickle_.Text(pickle_.Field(entry, "action"));
    if (action == "oom") {
      parsed_.Add(time_ns_, v1::EVENT_KIND_FAIL, BlockOf(entry, "size", 0));
      if (Pickle::Integer(pickle_.Field(entry, "device_free")).value_or(-1) >= 0) {
        parsed_.Add(time_ns_, v1::EVENT_KIND_DEVICE_FREE,
                    {.bytes = Number(entry, "device_free"), .device = device_});
      }
    }
    if (action != "alloc" && action != freeing_action) return;
    const uint64_t address = Number(entry, "addr");
    const auto known = live_.extract(address);
    if (known || action != "alloc") {
      const uint32_t block =
          known ? known.mapped()
                : parsed_.AddOld(
                      {.bytes = Number(entry, "size"), .device = device_, .address = address});
      parsed_.Free(time_ns_, block, SiteOf(pickle_.Field(entry, "frames")));
    }
    if (action == "alloc")
      live_[address] =
          parsed_.Add(time_ns_, v1::EVENT_KIND_ALLOCATE, BlockOf(entry, "size", address));
  }

  void ReadOldBlocks(Value segment) {
    uint64_t address = Number(segment, "address");
    for (const Value& block : pickle_.Items(pickle_.Field(segment, "blocks"))) {
      CountRecord();
      // active_allocated, and active_pending_free or active_awaiting_free by the version.
      if (pickle_.Text(pickle_.Field(block, "state")).starts_with("active") &&
          !live_.contains(address)) {
        const bool has_request =
            Pickle::Integer(pickle_.Field(block, "requested_size")).has_value();
        if (!has_request) parsed_.NoteNotKnown({"requested sizes"});
        parsed_.AddOld(BlockOf(block, has_request ? "requested_size" : "size", address));
      }
      address += Number(block, "size");
    }
  }

  ParsedFile::Block BlockOf(Value record, std::string_view size_key, uint64_t address) {
    ParsedFile::Block block{Number(record, size_key), SiteOf(pickle_.Field(record, "frames")),
                            device_};
    block.address = address;
    const std::string_view name = pickle_.Text(pickle_.Field(record, "category"));
    if (const auto* stated = std::ranges::find(kCategories, name, NameOf);
        stated != kCategories.end()) {
      block.category = *stated;
      parsed_.provenance.set_categories(v1::CATEGORY_SOURCE_STATED);
    }
    return block;
  }

  SiteId SiteOf(Value frames) {
    const std::span<const Value> innermost_first = pickle_.Items(frames);
    if (innermost_first.empty()) return 0;
    const auto [entry, is_new] = sites_by_list_.try_emplace(frames.number);
    if (is_new)
      entry->second = Intern(innermost_first.first(std::min(innermost_first.size(), kMaxFrames)));
    return entry->second;
  }

  // Keeps the Python frames. Of those in C++, it keeps the autograd node and the outermost
  // operator.
  SiteId Intern(std::span<const Value> innermost_first) {
    SiteId site = 0;
    std::string_view op;
    for (const Value& frame : std::views::reverse(innermost_first)) {
      const std::string_view name = pickle_.Text(pickle_.Field(frame, "name")).substr(0, 1024);
      const std::string_view file = pickle_.Text(pickle_.Field(frame, "filename")).substr(0, 1024);
      const auto line =
          static_cast<uint32_t>(Pickle::Integer(pickle_.Field(frame, "line")).value_or(0));
      if (file.ends_with(".py") || (file.starts_with('<') && line > 0)) {
        site = parsed_.sites.Intern({site, v1::FRAME_KIND_PYTHON, name, file, line});
        op = {};
        has_lines_ = true;
      } else if (const auto node = Between(name, "torch::autograd::generated::", "::apply(");
                 !node.empty()) {
        site = parsed_.sites.Intern({site, v1::FRAME_KIND_BACKWARD, node});
      } else if (name.starts_with("torch::autograd::Engine::evaluate_function")) {
        site = parsed_.sites.Intern({site, v1::FRAME_KIND_BACKWARD});
      } else if (op.empty()) {
        op = Between(name, "at::_ops::", "::call(");
      }
    }
    has_ops_ |= !op.empty();
    return op.empty() ? site
                      : parsed_.sites.Intern({site, v1::FRAME_KIND_OPERATOR, OperatorName(op)});
  }

  // If the snapshot has only Python stacks, the allocations of autograd's threads have no frames at
  // all. This assigns them to the backward pass.
  void TakeFramelessForBackward() {
    const SiteId backward = parsed_.sites.Intern({.kind = v1::FRAME_KIND_BACKWARD});
    for (ParsedFile::Change& change : parsed_.changes) {
      ParsedFile::Block& block = parsed_.blocks[change.block];
      SiteId& site = change.frees() ? change.site : block.site;
      if (site == 0 && !block.old) site = backward;
    }
  }

  void Conclude() {
    parsed_.provenance.set_format("snapshot");
    parsed_.NoteNotKnown({"steps", "modules"});
    if (!has_times_) parsed_.NoteNotKnown({"times"});
    if (!has_lines_) parsed_.NoteNotKnown({"lines", "phases"});
    if (!has_ops_) parsed_.NoteNotKnown({"ops"});
    if (parsed_.provenance.categories() == v1::CATEGORY_SOURCE_STATED) return;
    if (has_lines_ && !has_ops_) TakeFramelessForBackward();
    InferCategories(parsed_);
  }

  const Pickle& pickle_;
  ParsedFile parsed_;
  absl::flat_hash_map<int64_t, SiteId> sites_by_list_;
  std::optional<Device> own_device_;
  size_t records_ = 0;
  bool has_true_segments_ = true;
  bool has_times_ = false;
  bool has_lines_ = false;
  bool has_ops_ = false;

  // Of the device that is being read.
  Device device_ = kCpu;
  int64_t time_ns_ = 0;
  absl::flat_hash_map<uint64_t, uint32_t> live_;  // blocks by address
};

}  // namespace

ParsedFile ReadSnapshot(const std::string& pickle, const Progress& progress) {
  const Pickle data(pickle, [&](double done) { progress(done / 2); });
  return SnapshotReader(data).Read([&](double done) { progress((1 + done) / 2); });
}

}  // namespace rankmem::import
