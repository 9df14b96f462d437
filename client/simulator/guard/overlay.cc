#include "client/simulator/guard/overlay.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <deque>
#include <set>

#include "client/simulator/guard/policy.h"
#include "client/simulator/job/settings.h"

// NOLINTBEGIN(misc-no-recursion): folders nest
namespace rankmem::simulator {
namespace {

namespace fs = std::filesystem;
using Type = fs::file_type;

constexpr int kMaxLinks = 40;
// A larger file that is opened for update is nearly always a data set, as with numpy.memmap's
// default mode, and a copy of it could fill the disk.
constexpr uintmax_t kMaxCopiedBytes = uintmax_t{256} << 20U;

fs::path HeldCopy(const fs::path& path) {
  return (JobSettings().folder / kWrittenFolder).concat(path.native());
}

fs::path RemovalMark(const fs::path& path) {
  return (JobSettings().folder / kRemovedFolder).concat(path.native());
}

Type TypeOnDisk(const fs::path& path) {
  std::error_code error;
  return fs::symlink_status(path, error).type();
}

bool Exists(Type type) { return type != Type::not_found && type != Type::none; }

bool IsMarkedRemoved(const fs::path& path) {
  struct stat mark{};
  // A mark on a folder further up is a file in the middle of this path.
  return lstat(RemovalMark(path).c_str(), &mark) == 0 ? S_ISREG(mark.st_mode) : errno == ENOTDIR;
}

// Returns the type of the user's own file, unless the job believes it removed.
Type RealType(const fs::path& path) {
  return IsAnythingHeld() && IsMarkedRemoved(path) ? Type::not_found : TypeOnDisk(path);
}

fs::path Locate(const fs::path& path) {
  if (!IsAnythingHeld()) return path;
  const Type held = TypeOnDisk(HeldCopy(path));
  // A real folder has a counterpart if anything within it is held back.
  const bool is_held = held == Type::directory ? RealType(path) != held : Exists(held);
  return is_held || IsMarkedRemoved(path) ? HeldCopy(path) : path;
}

bool IsHeld(const fs::path& path) { return Locate(path) != path; }

Type TypeInView(const fs::path& path) { return TypeOnDisk(Locate(path)); }

std::set<std::string> NamesOnDisk(const fs::path& folder) {
  std::set<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::end(entry); entry.increment(error))
    names.insert(entry->path().filename());
  return names;
}

std::set<std::string> NamesInView(const fs::path& folder) {
  std::set<std::string> names;
  if (RealType(folder) == Type::directory) names = NamesOnDisk(folder);
  for (const std::string& name : NamesOnDisk(RemovalMark(folder))) {
    if (IsMarkedRemoved(folder / name)) names.erase(name);
  }
  names.merge(NamesOnDisk(HeldCopy(folder)));
  return names;
}

// Makes the folders above a held copy, if the job sees a folder there.
fs::path PrepareHeldCopy(const fs::path& path) {
  std::error_code error;
  if (TypeInView(path.parent_path()) == Type::directory)
    fs::create_directories(HeldCopy(path).parent_path(), error);
  return HeldCopy(path);
}

// Gives a file, or all that is in a folder, a held copy.
int CopyUp(const fs::path& path) {
  std::error_code error;
  if (TypeInView(path) == Type::directory) {
    fs::create_directory(PrepareHeldCopy(path), error);
    for (const std::string& name : NamesInView(path)) {
      if (const int failure = CopyUp(path / name); failure != 0) return failure;
    }
  } else if (!IsHeld(path)) {
    fs::copy(path, PrepareHeldCopy(path), fs::copy_options::copy_symlinks, error);
  }
  return error.value();
}

// Takes the real file or folder out of the job's view. What the job has made itself is removed.
int DiscardReal(const fs::path& path) {
  const Type type = RealType(path);
  if (!Exists(type)) return 0;
  if (!MustKeep(path)) {
    if (type == Type::directory) {
      for (const std::string& name : NamesOnDisk(path)) DiscardReal(path / name);
    }
    if (std::remove(path.c_str()) == 0) return 0;
  }
  std::error_code error;
  fs::remove_all(RemovalMark(path), error);  // the marks of what was in it
  fs::create_directories(RemovalMark(path).parent_path(), error);
  const int mark = creat(RemovalMark(path).c_str(), 0600);
  return mark < 0 || close(mark) != 0 ? errno : 0;
}

// Returns whether making, replacing or removing `path` has to be held back.
bool MustHold(const fs::path& path, bool is_folder) {
  if (IsHeld(path) || IsHeld(path.parent_path())) return true;
  const Type type = RealType(path);
  if (!Exists(type)) return MayBeCheckpoint(path, is_folder);
  const bool is_data = type == Type::regular || type == Type::directory || type == Type::symlink;
  return is_data && MustKeep(path);
}

bool HasChangesWithin(const fs::path& folder) {
  return Exists(TypeOnDisk(HeldCopy(folder))) || Exists(TypeOnDisk(RemovalMark(folder)));
}

// Returns the folder that a relative name starts from. It may exist only as a held copy.
fs::path StartingFolder(int directory) {
  std::error_code error;
  const std::string folder =
      directory == AT_FDCWD ? fs::current_path(error)
                            : fs::read_symlink("/proc/self/fd/" + std::to_string(directory), error);
  const std::string held = HeldCopy("");
  return folder.starts_with(held + "/") ? folder.substr(held.size()) : folder;
}

}  // namespace

bool IsAnythingHeld() {
  static std::atomic<bool> is_held = false;
  if (is_held) return true;
  std::array<char, PATH_MAX> path{};
  const std::string_view folder = Variable(kFolderVariable);
  std::snprintf(path.data(), path.size(), "%.*s/%.*s", static_cast<int>(folder.size()),
                folder.data(), static_cast<int>(kHeldFolder.size()), kHeldFolder.data());
  if (access(path.data(), F_OK) == 0) is_held = true;
  return is_held;
}

std::optional<ViewPath> ViewPath::Resolve(int directory, const char* name, bool follow_last_link) {
  if (!name || name[0] == '\0') return std::nullopt;
  const fs::path whole = name[0] == '/' ? name : StartingFolder(directory) / name;
  if (!whole.is_absolute()) return std::nullopt;
  std::deque<fs::path> remaining(whole.begin(), whole.end());
  fs::path path;
  for (int links = 0; !remaining.empty() && links <= kMaxLinks;) {
    const fs::path part = std::move(remaining.front());
    remaining.pop_front();
    if (part.empty() || part == ".") continue;
    path = part == ".." ? path.parent_path() : path / part;
    if (IsBeyondGuard(path)) return std::nullopt;
    if (remaining.empty() && !follow_last_link) break;
    std::error_code no_link;
    const fs::path target = fs::read_symlink(Locate(path), no_link);
    if (no_link) continue;
    ++links;
    path = path.parent_path();
    remaining.insert(remaining.begin(), target.begin(), target.end());
  }
  return remaining.empty() ? std::optional(ViewPath(path)) : std::nullopt;
}

fs::path ViewPath::Location() const { return Locate(path_); }

fs::path ViewPath::LocationFor(Change change) const {
  const Type type = TypeInView(path_);
  const bool only_adds = change == Change::kAddFile || change == Change::kAddFolder;
  const bool will_fail = Exists(type) ? only_adds : change == Change::kAlterExisting;
  if (will_fail || !MustHold(path_, change == Change::kAddFolder)) return Location();

  fs::path copy = PrepareHeldCopy(path_);
  std::error_code error;
  if (!Exists(type) || IsHeld(path_)) return copy;
  if (type == Type::directory) {
    fs::create_directory(copy, error);
  } else if (change == Change::kReplaceFile) {
    close(open(copy.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0666));
  } else if (fs::file_size(path_, error) > kMaxCopiedBytes && !error &&
             !MayBeCheckpoint(path_, /*is_folder=*/false)) {
    return path_;
  } else {
    CopyUp(path_);
  }
  return copy;
}

std::optional<std::vector<std::string>> ViewPath::ChangedListing() const {
  if (!HasChangesWithin(path_)) return std::nullopt;
  const std::set<std::string> names = NamesInView(path_);
  return std::vector(names.begin(), names.end());
}

std::optional<int> ViewPath::Remove(bool is_folder) const {
  const Type type = TypeInView(path_);
  if (!Exists(type)) return IsHeld(path_) ? std::optional(ENOENT) : std::nullopt;
  if (!HasChangesWithin(path_) && !MustHold(path_, is_folder)) return std::nullopt;
  if (is_folder != (type == Type::directory)) return is_folder ? ENOTDIR : EISDIR;
  if (is_folder && !NamesInView(path_).empty()) return ENOTEMPTY;
  std::remove(HeldCopy(path_).c_str());
  return DiscardReal(path_);
}

std::optional<int> ViewPath::RenameTo(const ViewPath& target) const {
  const fs::path& to = target.path_;
  const Type type = TypeInView(path_);
  if (!Exists(type)) return ENOENT;
  if (to == path_) return 0;
  const bool is_folder = type == Type::directory;
  if (!HasChangesWithin(path_) && !HasChangesWithin(to) && !MustHold(path_, is_folder) &&
      !MustHold(to, is_folder)) {
    return std::nullopt;
  }
  const Type replaced = TypeInView(to);
  if (Exists(replaced) && is_folder != (replaced == Type::directory))
    return is_folder ? ENOTDIR : EISDIR;
  if (is_folder && !NamesInView(to).empty()) return ENOTEMPTY;
  if (const int failure = CopyUp(path_); failure != 0) return failure;
  if (std::rename(HeldCopy(path_).c_str(), PrepareHeldCopy(to).c_str()) != 0) return errno;
  return DiscardReal(path_);
}

// A link between a real file and a held one would let a write to the second reach the first.
std::optional<int> ViewPath::LinkTo(const ViewPath& target) const {
  if (!IsHeld(path_) && !MustHold(target.path_, /*is_folder=*/false)) return std::nullopt;
  if (Exists(TypeInView(target.path_))) return EEXIST;
  std::error_code error;
  fs::copy(Location(), PrepareHeldCopy(target.path_), fs::copy_options::copy_symlinks, error);
  return error.value();
}

}  // namespace rankmem::simulator
// NOLINTEND(misc-no-recursion)
