#include "service/cli/render/text.h"

#include <absl/strings/str_split.h>
#include <absl/time/time.h>
#include <fmt/format.h>

#include <filesystem>
#include <vector>

#include "client/transport/quoting.h"

namespace rankmem::cli {

std::string Duration(int64_t nanoseconds) {
  const double milliseconds = static_cast<double>(nanoseconds) / 1e6;
  if (milliseconds < 1) return fmt::format("{} us", nanoseconds / 1000);
  if (milliseconds < 1000) return fmt::format("{:.1f} ms", milliseconds);
  return fmt::format("{:.2f} s", milliseconds / 1000);
}

std::string Date(int64_t unix_ns) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%S", absl::FromUnixNanos(unix_ns), absl::LocalTimeZone());
}

std::string SourceLine(std::string_view file, uint32_t line) {
  if (file.empty()) return "(not known)";
  std::error_code ignored;
  const std::string here = std::filesystem::current_path(ignored).string() + "/";
  if (here.size() > 2 && file.starts_with(here)) file.remove_prefix(here.size());
  return fmt::format("{}:{}", file, line);
}

std::string LibraryLine(std::string_view file, uint32_t line) {
  if (file.empty()) return "";
  const std::filesystem::path path(file);
  return fmt::format("{}:{}", (path.parent_path().filename() / path.filename()).string(), line);
}

std::string RankList(std::span<const uint32_t> ranks) {
  return (ranks.size() == 1 ? "rank " : "ranks ") + Ranges(ranks);
}

std::string MessageOf(const absl::Status& status) {
  return transport::Printable(std::string(status.message()));
}

std::string Paragraph(const std::string& text, size_t indent, size_t width) {
  const std::vector<std::string> words = absl::StrSplit(transport::Printable(text), ' ');
  std::string lines;
  size_t column = 0;
  for (const std::string& word : words) {
    if (column > 0 && column + 1 + word.size() > width) {
      lines += '\n';
      column = 0;
    }
    const size_t gap = column == 0 ? indent : 1;
    lines += std::string(gap, ' ') + word;
    column += gap + word.size();
  }
  return lines + '\n';
}

// fmt knows how wide a character is, and tells by the padding that it adds.
size_t WidthOf(std::string_view text) {
  const size_t room = 2 * text.size();
  return room - (fmt::formatted_size("{:<{}}", text, room) - text.size());
}

std::string Clip(const std::string& text, size_t width) {
  std::string line = transport::Printable(text);
  if (WidthOf(line) <= width) return line;
  const auto continues_character = [](unsigned char byte) { return byte >> 6U == 2; };
  while (!line.empty() && WidthOf(line) >= width) {
    while (continues_character(line.back())) line.pop_back();
    line.pop_back();
  }
  return width == 0 ? "" : line + "…";
}

}  // namespace rankmem::cli
