#include "client/transport/quoting.h"

#include <absl/strings/ascii.h>
#include <fmt/format.h>

#include <algorithm>

#include "proto/wire/protocol.h"

namespace rankmem::transport {

std::string PercentEncode(std::string_view text) {
  std::string encoded;
  for (const char c : text) {
    if (absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~') {
      encoded += c;
    } else {
      encoded += fmt::format("%{:02X}", static_cast<unsigned char>(c));
    }
  }
  return encoded;
}

std::string Printable(std::string_view text) {
  const std::string valid = wire::ValidUtf8(text);
  std::string printable;
  for (size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    const bool c1_control = byte == 0xC2 && static_cast<unsigned char>(valid[i + 1]) < 0xA0;
    if (c1_control) {
      printable += fmt::format("\\x{:02x}", static_cast<unsigned char>(valid[++i]));
    } else if (absl::ascii_iscntrl(byte)) {
      printable += byte == '\n' ? "\\n" : fmt::format("\\x{:02x}", byte);
    } else {
      printable += valid[i];
    }
  }
  return printable;
}

std::string ShellWord(std::string_view word) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) ||
           std::string_view("-_./:=@%+,").find(c) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return std::string(word);
  // Only $'...' can spell a control character without sending it to the terminal.
  const bool printable = Printable(word) == word;
  std::string quoted = printable ? "'" : "$'";
  for (const char c : word) {
    if (printable) {
      quoted += c == '\'' ? R"('\'')" : std::string(1, c);
    } else {
      quoted +=
          is_plain(c) ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<unsigned char>(c));
    }
  }
  return quoted + "'";
}

}  // namespace rankmem::transport
