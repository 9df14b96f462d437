#pragma once

#include <filesystem>
#include <string>

namespace rankmem::transport {

// The value of an environment variable, or the empty string.
std::string Setting(const std::string& name);

// rankmem's folder in the one that `xdg_variable` names, or else in `below_home`. Where that cannot
// be written, as in a read-only home, it is one of this user's own in the temporary folder.
std::filesystem::path UserFolder(const std::string& xdg_variable,
                                 const std::filesystem::path& below_home);

}  // namespace rankmem::transport
