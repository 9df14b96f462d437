#include "service/cli/render/table.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "client/transport/quoting.h"
#include "service/cli/render/text.h"

namespace rankmem::cli {

void Table::AddRow(std::vector<std::string> cells) {
  cells.resize(columns_.size());
  for (std::string& cell : cells) cell = transport::Printable(cell);
  rows_.push_back(std::move(cells));
}

std::string Table::ToString(size_t indent) const {
  std::vector<std::string> titles;
  std::vector<size_t> widths;
  for (size_t i = 0; i < columns_.size(); ++i) {
    titles.push_back(transport::Printable(columns_[i].title));
    size_t width = 0;
    for (const auto& row : rows_) width = std::max(width, WidthOf(row[i]));
    widths.push_back(width == 0 ? 0 : std::max(width, WidthOf(titles[i])));
  }
  std::string text;
  const auto add_line = [&](const std::vector<std::string>& cells) {
    std::string line(indent, ' ');
    for (size_t i = 0; i < cells.size(); ++i) {
      if (widths[i] == 0) continue;
      line += columns_[i].align == kLeft ? fmt::format("{:<{}}  ", cells[i], widths[i])
                                         : fmt::format("{:>{}}  ", cells[i], widths[i]);
    }
    absl::StripTrailingAsciiWhitespace(&line);
    if (!line.empty()) text += line + "\n";
  };
  add_line(titles);
  std::ranges::for_each(rows_, add_line);
  return text;
}

}  // namespace rankmem::cli
