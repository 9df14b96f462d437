// ScratchFolder is a new folder in TMPDIR, which is deleted with all its content when the object is
// destroyed. It is used from one thread.
#pragma once

#include <absl/status/statusor.h>
#include <fmt/format.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <memory>
#include <string>

namespace rankmem::cli {

class ScratchFolder {
 public:
  static absl::StatusOr<ScratchFolder> Make() {
    std::error_code error;
    std::string name = std::filesystem::absolute(std::filesystem::temp_directory_path(error) /
                                                 "rankmem-plan-XXXXXX");
    if (!error && mkdtemp(name.data())) return ScratchFolder(name);
    if (!error) error.assign(errno, std::generic_category());
    return absl::FailedPreconditionError(
        fmt::format("cannot make a temporary folder: {}; set TMPDIR", error.message()));
  }

  const std::filesystem::path& path() const { return *path_; }

 private:
  struct Remove {
    void operator()(const std::filesystem::path* path) const {
      std::error_code ignored;
      std::filesystem::remove_all(*path, ignored);
      delete path;
    }
  };

  explicit ScratchFolder(const std::string& path) : path_(new std::filesystem::path(path)) {}

  std::unique_ptr<std::filesystem::path, Remove> path_;
};

}  // namespace rankmem::cli
