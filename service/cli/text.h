// Times, places and paragraphs, as people read them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "aggregator/model/words.h"

namespace rankmem::cli {

// Such as `850 us`, `12.3 ms` and `4.56 s`.
std::string Duration(int64_t nanoseconds);
// In the local time zone.
std::string Date(int64_t unix_ns);
// FILE:LINE, relative to the working directory if the file is below that.
std::string Place(std::string_view file, uint32_t line);
// `text` in printable lines that fit a terminal, each indented.
std::string Paragraph(const std::string& text, size_t indent);
// In a terminal's columns.
size_t WidthOf(std::string_view text);
// `text`, printable, and cut off with an ellipsis if it is wider.
std::string Clip(const std::string& text, size_t width);

}  // namespace rankmem::cli
