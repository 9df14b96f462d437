// These functions format times, source lines and paragraphs for a terminal. Those for sizes and
// counts come from aggregator/model/words.h. All of them are thread-safe.
#pragma once

#include <absl/status/status.h>

#include <cstdint>
#include <string>
#include <string_view>

#include "aggregator/model/words.h"

namespace rankmem::cli {

// Returns text such as `850 us`, `12.3 ms` or `4.56 s`.
std::string Duration(int64_t nanoseconds);
// Returns the date and the time in the local time zone.
std::string Date(int64_t unix_ns);
// Returns FILE:LINE. A file below the working directory is given relative to it.
std::string SourceLine(std::string_view file, uint32_t line);
// Returns text such as `llama/modeling_llama.py:170`, or the empty string if there is no file.
std::string LibraryLine(std::string_view file, uint32_t line);
// Returns `rank 3` or `ranks 0-3, 7`. The numbers must be in rising order.
std::string RankList(std::span<const uint32_t> ranks);
// Returns the status's message with its control characters escaped.
std::string MessageOf(const absl::Status& status);
// Escapes the control characters in `text`, and breaks it into indented lines of `width` columns.
std::string Paragraph(const std::string& text, size_t indent, size_t width = 100);
// Returns the number of terminal columns that `text` takes.
size_t WidthOf(std::string_view text);
// Escapes the control characters in `text`, and cuts it off with an ellipsis if it is too wide.
std::string Clip(const std::string& text, size_t width);

// Lets a repeated field of Protobuf be passed to RankList and Ranges.
std::span<const uint32_t> AsSpan(const auto& numbers) {
  return {numbers.data(), static_cast<size_t>(numbers.size())};
}

}  // namespace rankmem::cli
