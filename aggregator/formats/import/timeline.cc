// These readers take the two JSON files of `export_memory_timeline`. Neither file has addresses,
// stacks or a device.

#include <absl/container/flat_hash_map.h>
#include <fmt/format.h>
#include <simdjson.h>

#include <algorithm>
#include <optional>

#include "aggregator/formats/import/readers.h"
#include "aggregator/formats/torch_timeline.h"

namespace rankmem::import {
namespace {

using torch_timeline::kColumns;

ParsedFile EmptyParsedFile(const char* format) {
  ParsedFile parsed;
  parsed.provenance.set_format(format);
  parsed.provenance.set_categories(v1::CATEGORY_SOURCE_STATED);
  parsed.NoteNotKnown({"steps", "device", "lines", "modules", "ops", "phases"});
  return parsed;
}

template <size_t N>
std::array<int64_t, N> ReadRow(simdjson::ondemand::array row, size_t number) {
  std::array<int64_t, N> values{};
  size_t count = 0;
  bool sound = true;
  for (auto value : row) {
    sound =
        count < N && value.get(values[count]) == simdjson::SUCCESS && values[count] != INT64_MIN;
    if (!sound) break;
    ++count;
  }
  if (!sound || count != N) {
    throw Malformed(fmt::format("the file is not a memory timeline: row {} is not {} whole numbers",
                                number, N));
  }
  return values;
}

void Report(const Progress& progress, simdjson::ondemand::document& document,
            const std::string& json, size_t rows) {
  const char* position = nullptr;
  if (rows % 65536 == 0 && document.current_location().get(position) == simdjson::SUCCESS) {
    progress(static_cast<double>(position - json.data()) / static_cast<double>(json.size()));
  }
}

// The file does not say which block a row frees, so RawTimeline picks one with the same size and
// category.
class RawTimeline {
 public:
  void Add(int64_t time_ns, int64_t action, int64_t signed_bytes, Category category) {
    const ParsedFile::Block block{static_cast<uint64_t>(std::abs(signed_bytes)), 0, kUnknownDevice,
                                  category};
    if (block.bytes == 0) return;
    if (action == torch_timeline::kPreexisting) {
      live_[{block.bytes, category}].push_back(parsed_.AddOld(block));
      return;
    }
    time_ns_ = std::max(time_ns_, time_ns);
    std::vector<uint32_t>& alike = live_[{block.bytes, category}];
    if (signed_bytes > 0) {
      // A new version is the second half of a change of category, and no allocation.
      const auto kind =
          action == torch_timeline::kCreate ? v1::EVENT_KIND_ALLOCATE : v1::EVENT_KIND_ADOPT;
      alike.push_back(parsed_.Add(time_ns_, kind, block));
      return;
    }
    if (alike.empty()) alike.push_back(parsed_.AddOld(block));
    parsed_.Free(time_ns_, alike.back());
    alike.pop_back();
  }

  ParsedFile Take() { return std::move(parsed_); }

 private:
  ParsedFile parsed_ = EmptyParsedFile("raw");
  absl::flat_hash_map<std::pair<uint64_t, Category>, std::vector<uint32_t>> live_;
  int64_t time_ns_ = 0;
};

}  // namespace

ParsedFile ReadRawTimeline(const std::string& json, const Progress& progress) {
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document = parser.iterate(json.data(), json.size(), json.capacity());
  RawTimeline timeline;
  size_t rows = 0;
  for (auto row : document.get_array()) {
    const auto [time_ns, action, bytes, column] = ReadRow<4>(row.get_array(), ++rows);
    const bool sign_fits = action == torch_timeline::kIncrementVersion || bytes == 0 ||
                           (bytes < 0) == (action == torch_timeline::kDestroy);
    if (action < torch_timeline::kPreexisting || action > torch_timeline::kDestroy || !sign_fits ||
        column < 0 || std::cmp_greater_equal(column, kColumns.size())) {
      throw Malformed(fmt::format(
          "the file is not a memory timeline: row {} has an impossible action, size or category",
          rows));
    }
    timeline.Add(time_ns, action, bytes, kColumns[column]);
    Report(progress, document, json, rows);
  }
  return timeline.Take();
}

// This file has only totals, so one block stands for all memory of a category.
ParsedFile ReadTimeline(const std::string& json, const Progress& progress) {
  simdjson::ondemand::parser parser;
  simdjson::ondemand::document document = parser.iterate(json.data(), json.size(), json.capacity());
  std::vector<int64_t> times_ns;
  for (auto time_us : document.at_pointer("/0").get_array()) {
    times_ns.push_back(std::clamp<int64_t>(time_us.get_int64(), 0, INT64_MAX / 2000) * 1000);
  }
  ParsedFile parsed = EmptyParsedFile("timeline");
  std::array<std::optional<uint32_t>, kColumns.size()> blocks;
  size_t rows = 0;
  for (auto row : document.at_pointer("/1").get_array()) {
    const auto sizes = ReadRow<1 + kColumns.size()>(row.get_array(), ++rows);
    if (rows > times_ns.size() || std::ranges::min(sizes) < 0) {
      throw Malformed(fmt::format(
          "the file is not a memory timeline: row {} has no time, or a negative size", rows));
    }
    // All frees first, so that the total never exceeds a row's.
    for (size_t i = 0; i < blocks.size(); ++i) {
      std::optional<uint32_t>& block = blocks[i];
      if (!block || std::cmp_equal(parsed.blocks[*block].bytes, sizes[1 + i])) continue;
      parsed.Free(times_ns[rows - 1], *block);
      block.reset();
    }
    for (size_t i = 0; i < blocks.size(); ++i) {
      if (blocks[i] || sizes[1 + i] == 0) continue;
      blocks[i] = parsed.Add(times_ns[rows - 1], v1::EVENT_KIND_ADOPT,
                             {static_cast<uint64_t>(sizes[1 + i]), 0, kUnknownDevice, kColumns[i]});
    }
    Report(progress, document, json, rows);
  }
  return parsed;
}

}  // namespace rankmem::import
