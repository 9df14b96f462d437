// Table lays out text in aligned columns for a terminal. It leaves out a column whose cells are all
// empty, and escapes control characters, so that a run's name cannot steer the terminal.
//
// It is a plain value, which the function that renders an answer owns. It is not thread-safe.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <ranges>
#include <string>
#include <vector>

namespace rankmem::cli {

class Table {
 public:
  enum class Align : uint8_t { kLeft, kRight };

  struct Column {
    std::string title;
    Align align = Align::kRight;
  };

  explicit Table(std::vector<Column> columns) : columns_(std::move(columns)) {}

  // Cells that are missing at the end are empty.
  void AddRow(std::vector<std::string> cells);
  std::string ToString(size_t indent = 0) const;

 private:
  std::vector<Column> columns_;
  std::vector<std::vector<std::string>> rows_;
};

inline constexpr Table::Align kLeft = Table::Align::kLeft;

// Returns a view of the first `count` of `items`, for a table that has no room for all of them.
auto First(const auto& items, size_t count) {
  return items | std::views::take(static_cast<ptrdiff_t>(std::min<size_t>(count, items.size())));
}

// Returns the sum of `size` over `items`, without the first `skipped` of them.
template <typename Items, typename Size>
auto Sum(const Items& items, Size size, size_t skipped = 0) {
  std::remove_cvref_t<decltype(std::invoke(size, *items.begin()))> sum = 0;
  size_t index = 0;
  for (const auto& item : items) {
    if (index++ >= skipped) sum += std::invoke(size, item);
  }
  return sum;
}

}  // namespace rankmem::cli
