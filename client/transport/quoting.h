// These functions keep a user's text, such as the name of a run, from being read as anything but
// text: in gRPC's metadata, in a terminal and in a shell. They are thread-safe.
#pragma once

#include <string>
#include <string_view>

namespace rankmem::transport {

// Writes every byte but letters, digits and `-._~` as %XX.
std::string PercentEncode(std::string_view text);

// Returns one line that cannot steer a terminal: control characters become \n, \x1b and the like.
std::string Printable(std::string_view text);

// Quotes `word` so that a shell passes it on unchanged.
std::string ShellWord(std::string_view word);

}  // namespace rankmem::transport
