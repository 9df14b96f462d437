#include "client/relay/spool.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <vector>

#include "tests/temporary_folder.h"

namespace rankmem::relay {
namespace {

class SpoolTest : public testing::Test {
 protected:
  static constexpr uint64_t kEntryBytes = 1000;  // with the four bytes of its size
  static constexpr uint64_t kEntries = 640;
  static constexpr uint64_t kLimitBytes = kEntries * kEntryBytes;
  // A file ends with the entry that takes it beyond 1/64 of the limit.
  static constexpr uint64_t kFileBytes = kLimitBytes / 64 + kEntryBytes;

  static std::string Entry(uint64_t number) {
    std::string entry = std::to_string(number);
    entry.resize(kEntryBytes - 4, '.');
    return entry;
  }

  // The spool's files have no names, so they are found through this process's descriptors.
  std::vector<std::filesystem::path> OpenFiles() const {
    std::vector<std::filesystem::path> files;
    for (const auto& fd : std::filesystem::directory_iterator("/proc/self/fd")) {
      std::error_code ignored;
      if (std::filesystem::read_symlink(fd, ignored).parent_path() == folder_.path())
        files.push_back(fd);
    }
    return files;
  }

  // Holes count too, as they do on a file system that cannot make any.
  uint64_t DiskBytes() const {
    uint64_t bytes = 0;
    for (const std::filesystem::path& file : OpenFiles()) bytes += std::filesystem::file_size(file);
    return bytes;
  }

  void Fill() {
    for (uint64_t i = 0; i < kEntries; ++i) ASSERT_TRUE(spool_.Push(Entry(i)));
  }

  TemporaryFolder folder_;
  Spool spool_{folder_.path(), kLimitBytes};
};

TEST_F(SpoolTest, EachEntryThatIsTakenMakesRoomForAnother) {
  Fill();
  for (uint64_t i = 0; i < 3 * kEntries; ++i) {
    ASSERT_FALSE(spool_.Push(Entry(0)));
    ASSERT_EQ(spool_.Pop(), Entry(i));
    ASSERT_TRUE(spool_.Push(Entry(kEntries + i)));
  }
  EXPECT_LE(DiskBytes(), kLimitBytes + kFileBytes);
  EXPECT_LE(OpenFiles().size(), 65);
}

TEST_F(SpoolTest, TheDiskIsGivenBackWhileEntriesRemain) {
  Fill();
  EXPECT_EQ(DiskBytes(), kLimitBytes);
  EXPECT_TRUE(std::filesystem::is_empty(folder_.path()));
  for (uint64_t taken = 1; taken <= kEntries; ++taken) {
    ASSERT_EQ(spool_.Pop(), Entry(taken - 1));
    ASSERT_LE(DiskBytes(), (kEntries - taken) * kEntryBytes + kFileBytes);
  }
  EXPECT_TRUE(spool_.empty());
  EXPECT_EQ(DiskBytes(), 0);
}

TEST_F(SpoolTest, AFileThatCannotBeReadCostsOnlyItsOwnEntries) {
  ASSERT_TRUE(spool_.Push(Entry(0)));
  const std::filesystem::path first_file = OpenFiles().at(0);
  for (uint64_t i = 1; i < kEntries; ++i) ASSERT_TRUE(spool_.Push(Entry(i)));
  std::filesystem::resize_file(first_file, 0);
  EXPECT_EQ(spool_.Pop(), std::nullopt);
  for (uint64_t i = kFileBytes / kEntryBytes; i < kEntries; ++i) ASSERT_EQ(spool_.Pop(), Entry(i));
  EXPECT_TRUE(spool_.empty());
}

}  // namespace
}  // namespace rankmem::relay
