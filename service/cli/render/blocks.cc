#include "service/cli/render/blocks.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <numeric>
#include <span>
#include <utility>

#include "aggregator/model/largest.h"
#include "aggregator/model/words.h"

namespace rankmem::cli {
namespace {

constexpr size_t kMinFoldedRows = 3;

std::vector<std::string> PartsOfPath(std::string_view path) {
  return absl::StrSplit(std::string(path), '.');
}

// Precondition: the members are sorted by size, largest first.
FoldedRow FoldMembers(const std::vector<BlockRow>& rows, std::span<const int> members) {
  FoldedRow folded{{members.begin(), members.end()}, rows[members[0]].path};
  for (const int member : members) {
    folded.path = CommonPattern(folded.path, rows[member].path);
    folded.bytes += rows[member].bytes;
  }
  if (members.size() == 1) return folded;
  const std::string most = Bytes(rows[members.front()].bytes);
  const std::string least = Bytes(rows[members.back()].bytes);
  folded.each =
      fmt::format("{} times {}", members.size(), least == most ? most : least + " to " + most);
  return folded;
}

}  // namespace

std::string WithoutNumbers(std::string_view path) {
  std::vector<std::string> parts = PartsOfPath(path);
  for (std::string& part : parts) {
    if (!part.empty() && std::ranges::all_of(part, absl::ascii_isdigit)) part = "*";
  }
  return absl::StrJoin(parts, ".");
}

std::string CommonPattern(std::string_view path, std::string_view other) {
  if (path == other) return std::string(path);
  std::vector<std::string> parts = PartsOfPath(path);
  const std::vector<std::string> others = PartsOfPath(other);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (parts[i] != others[i]) parts[i] = "*";
  }
  return absl::StrJoin(parts, ".");
}

std::vector<FoldedRow> FoldBlocks(const std::vector<BlockRow>& rows) {
  std::vector<int> positions(rows.size());
  std::iota(positions.begin(), positions.end(), 0);
  std::map<std::pair<std::string, std::string_view>, std::vector<int>> families;
  for (const int row : Largest(std::move(positions), [&](int i) { return rows[i].bytes; }))
    families[{WithoutNumbers(rows[row].path), rows[row].rest}].push_back(row);

  std::vector<FoldedRow> folded;
  for (const auto& [key, family] : families) {
    for (std::span<const int> left = family; !left.empty();) {
      const auto is_similar = [&](int row) { return rows[row].bytes > rows[left[0]].bytes / 2; };
      const size_t similar = std::ranges::partition_point(left, is_similar) - left.begin();
      const size_t taken = similar < kMinFoldedRows ? 1 : similar;
      folded.push_back(FoldMembers(rows, left.first(taken)));
      left = left.subspan(taken);
    }
  }
  std::ranges::sort(folded, {}, [](const FoldedRow& row) { return row.members[0]; });
  if (!std::ranges::is_sorted(rows, std::greater(), &BlockRow::bytes)) return folded;
  return Largest(std::move(folded), &FoldedRow::bytes);
}

size_t CountMembers(const std::vector<FoldedRow>& rows, size_t skipped) {
  size_t count = 0;
  for (size_t i = skipped; i < rows.size(); ++i) count += rows[i].members.size();
  return count;
}

}  // namespace rankmem::cli
