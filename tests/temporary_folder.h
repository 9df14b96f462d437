// TemporaryFolder is a new, empty folder that is removed with all its content when the object is
// destroyed. A test fixture owns it.
#pragma once

#include <gtest/gtest.h>

#include <cstdlib>
#include <filesystem>
#include <string>

namespace rankmem {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    std::string name = std::filesystem::canonical(testing::TempDir()) / "rankmem-test-XXXXXX";
    path_ = mkdtemp(name.data());
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

}  // namespace rankmem
