// This file replaces the C library's functions that list a folder. Where changes to a folder have
// been held back, they list it as the job expects it to be.

#include <dirent.h>
#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <string>
#include <vector>

#include "client/simulator/guard/interception.h"
#include "client/simulator/job/process_state.h"

namespace rankmem::simulator {
namespace {

static_assert(sizeof(dirent) == sizeof(dirent64));

struct Listing {
  std::vector<std::string> names;
  size_t position = 0;
  dirent64 entry{};
};
using Listings = std::map<DIR*, Listing>;

// Notes what an open folder is to list, if that differs from what it has on disk.
DIR* Track(DIR* folder) {
  if (!folder) return nullptr;
  const Interception interception;
  const std::optional<ViewPath> path = interception.ForReading(dirfd(folder), ".", true);
  if (auto names = path ? path->ChangedListing() : std::nullopt)
    ProcessState<Listings>()->insert_or_assign(folder, Listing{std::move(*names)});
  return folder;
}

}  // namespace

extern "C" {

DIR* opendir(const char* name) {
  return Track(RANKMEM_NEXT(opendir)(DiskName::ToRead(AT_FDCWD, name).c_str()));
}

DIR* fdopendir(int directory) { return Track(RANKMEM_NEXT(fdopendir)(directory)); }

void rewinddir(DIR* folder) noexcept {
  RANKMEM_NEXT(rewinddir)(folder);
  Track(folder);
}

int closedir(DIR* folder) {
  ProcessState<Listings>()->erase(folder);
  return RANKMEM_NEXT(closedir)(folder);
}

dirent64* readdir64(DIR* folder) {
  if (ProcessState<Listings> listings; listings->contains(folder)) {
    auto& [names, position, entry] = listings->at(folder);
    if (position == names.size()) return nullptr;
    entry = {};
    entry.d_ino = 1;  // some programs skip an entry with 0
    entry.d_reclen = sizeof(entry);
    entry.d_type = DT_UNKNOWN;  // so that the caller asks `stat`
    names[position++].copy(entry.d_name, sizeof(entry.d_name) - 1);
    return &entry;
  }
  return RANKMEM_NEXT(readdir64)(folder);
}

dirent* readdir(DIR* folder) { return reinterpret_cast<dirent*>(readdir64(folder)); }

}  // extern "C"
}  // namespace rankmem::simulator
