// These functions find the rankmem executable and the files that are installed with it. All paths
// are relative to the executable, so an installation can be moved. They are thread-safe.
#pragma once

#include <absl/status/statusor.h>
#include <fmt/format.h>

#include <filesystem>
#include <string>

#include "client/transport/settings.h"

namespace rankmem::cli {

inline std::filesystem::path Executable() {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/self/exe", ignored);
}

// Returns the path of a file or folder in share/rankmem.
inline absl::StatusOr<std::filesystem::path> Installed(const std::filesystem::path& name) {
  std::error_code error;
  const auto expected = Executable().parent_path().parent_path() / "share/rankmem" / name;
  std::filesystem::path path = std::filesystem::canonical(expected, error);
  if (!error) return path;
  return absl::NotFoundError(
      fmt::format("{} is missing; install rankmem again", expected.string()));
}

// Returns the present value of PYTHONPATH with `folder` in front.
inline std::string PythonPathWith(const std::string& folder) {
  const std::string others = transport::Setting("PYTHONPATH");
  return others.empty() ? folder : folder + ":" + others;
}

}  // namespace rankmem::cli
