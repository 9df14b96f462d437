// The overlay is a simulated job's view of the file system. A change that the guard holds back is
// made in the job's temporary folder instead of to the user's files, and in this view it seems to
// have happened.
//
// It works as overlayfs does, but needs no privileges. A file that is held back lies at its own
// path below the job's folder `held/written`. A file or folder that the job believes removed has an
// empty file at its path below `held/removed`. If a job saves `/out/new.pt` and removes
// `/out/old.pt`, it then lists only the new file, while /out still has only the old one.
//
// All state is in those folders, so every process and thread of the job has the same view.
// Functions that return `int` return 0, or the number of an error.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace rankmem::simulator {

// Returns whether any process of the job has had a change held back. Until then, all is as it is on
// disk. This takes no lock and no memory.
bool IsAnythingHeld();

// A ViewPath is a path as the job sees it: absolute, and without symbolic links.
class ViewPath {
 public:
  // `name` is relative to the open folder `directory`, or to the working directory for AT_FDCWD.
  // Returns nothing for what the guard has no business with, such as /dev/null.
  static std::optional<ViewPath> Resolve(int directory, const char* name, bool follow_last_link);

  const std::filesystem::path& path() const { return path_; }

  // Returns where the file is on disk, or where it would be missing.
  std::filesystem::path Location() const;

  enum class Change : uint8_t {
    kReplaceFile,  // which makes it if need be
    kUpdateFile,   // which keeps its contents, and makes it if need be
    kAddFile,      // which fails if it exists; a link is a file too
    kAddFolder,
    kAlterExisting,
  };
  // Returns where to make a change. If that is to be held back, this prepares the place.
  std::filesystem::path LocationFor(Change change) const;

  // Returns the names in a folder, if they differ from those at its `Location`.
  std::optional<std::vector<std::string>> ChangedListing() const;

  // These return nothing if the guard does not object, and the caller is to do it on disk.
  std::optional<int> Remove(bool is_folder) const;
  std::optional<int> RenameTo(const ViewPath& target) const;
  std::optional<int> LinkTo(const ViewPath& target) const;

 private:
  explicit ViewPath(std::filesystem::path path) : path_(std::move(path)) {}

  std::filesystem::path path_;
};

}  // namespace rankmem::simulator
