// A large model repeats one block many times, and a table would have an equal row for each. These
// functions fold such rows into one, whose path has `*` for the block's number, as in
// `blocks.*.mlp`. They keep no state, so any thread may call them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rankmem::cli {

// Returns the path with `*` for each of its numbers.
std::string WithoutNumbers(std::string_view path);
// Returns the path with `*` where the other differs. Precondition: they differ only in numbers.
std::string CommonPattern(std::string_view path, std::string_view other);

struct BlockRow {
  std::string path;
  uint64_t bytes = 0;
  std::string rest{};  // all else that must be equal for two rows to fold
};

struct FoldedRow {
  std::vector<int> members;  // the positions of its rows
  std::string path;
  uint64_t bytes = 0;  // of all members together
  std::string each{};  // such as `32 times 1.30 GiB`; empty for a single row
};

// Folds three or more rows that differ only in their numbers, and in size by less than a factor of
// two. A block that is far larger than the others therefore keeps its row. If the rows are sorted
// by size, largest first, then so is the result. Otherwise it keeps their order.
std::vector<FoldedRow> FoldBlocks(const std::vector<BlockRow>& rows);

// Counts the members of all rows but the first `skipped`.
size_t CountMembers(const std::vector<FoldedRow>& rows, size_t skipped);

}  // namespace rankmem::cli
