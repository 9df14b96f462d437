#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace rankmem::cli {

// Columns of text for a terminal. A column whose cells are all empty is left out, and no cell can
// send the terminal a control character.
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

}  // namespace rankmem::cli
