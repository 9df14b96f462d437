// This file replaces the C library's functions that take a file's name. Each passes its call on,
// with the name that the overlay gives it. On a 64-bit system, `open64` and its kin are other names
// for the same functions.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <climits>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string_view>

#include "client/simulator/guard/interception.h"

static_assert(sizeof(off_t) == 8 && sizeof(void*) == 8);

namespace rankmem::simulator {
namespace {

using Change = ViewPath::Change;

int Fail(int error) {
  errno = error;
  return -1;
}

bool Follows(int flags) { return (flags & AT_SYMLINK_NOFOLLOW) == 0; }

bool NeedsMode(int flags) { return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE; }

DiskName NameToOpen(int directory, const char* name, int flags) {
  const bool follow = (flags & O_NOFOLLOW) == 0;
  const bool only_reads = (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == O_RDONLY;
  if (only_reads || (flags & O_TMPFILE) == O_TMPFILE)
    return DiskName::ToRead(directory, name, follow);
  if ((flags & O_EXCL) != 0) return DiskName::ToChange(directory, name, Change::kAddFile, false);
  const Change update = (flags & O_CREAT) != 0 ? Change::kUpdateFile : Change::kAlterExisting;
  return DiskName::ToChange(directory, name, (flags & O_TRUNC) != 0 ? Change::kReplaceFile : update,
                            follow);
}

int Open(int directory, const char* name, int flags, mode_t mode) {
  // A real driver that the program has loaded by its path finds no GPU.
  if (name && std::string_view(name).starts_with("/dev/nvidia")) return Fail(ENODEV);
  return RANKMEM_NEXT(openat)(directory, NameToOpen(directory, name, flags).c_str(), flags, mode);
}

// The flags of `open` that matter among those for a mode of `fopen`.
int FlagsFor(std::string_view mode) {
  if (mode.starts_with('r')) return mode.find('+') == std::string_view::npos ? O_RDONLY : O_RDWR;
  if (mode.find('x') != std::string_view::npos) return O_WRONLY | O_CREAT | O_EXCL;
  return O_WRONLY | O_CREAT | (mode.starts_with('w') ? O_TRUNC : 0);
}

// The functions for this differ between versions of the C library, so the kernel is asked.
int Stat(int directory, const char* name, void* status, int flags) {
  const DiskName located = DiskName::ToRead(directory, name, Follows(flags));
  return static_cast<int>(syscall(SYS_newfstatat, directory, located.c_str(), status, flags));
}

// Calls `make` with the place for a name that ends in XXXXXX and a suffix, and copies back the six
// letters that it has chosen. The C library's own calls of `open` cannot be replaced.
template <typename Make>
auto MakeUnique(char* pattern, Change change, Make make) {
  std::string located = DiskName::ToChange(AT_FDCWD, pattern, change, false).c_str();
  const auto result = make(located.data());
  const std::string_view own(pattern);
  const size_t length = own.size() - (own.rfind('/') + 1);  // of the last part, which both share
  if (length <= located.size())
    located.copy(pattern + own.size() - length, length, located.size() - length);
  return result;
}

using TwoPathChange = std::optional<int> (ViewPath::*)(const ViewPath&) const;

// Does a rename or a link in the overlay, or else through `on_disk`.
template <typename OnDisk>
int ChangeTwo(TwoPathChange change, int from_directory, const char* from, int to_directory,
              const char* to, OnDisk on_disk) {
  std::optional<int> error;
  {
    const Interception interception;
    const auto source = interception.ForChanging(from_directory, from, false);
    const auto target = interception.ForChanging(to_directory, to, false);
    if (source && target) error = ((*source).*change)(*target);
  }
  if (error) return *error == 0 ? 0 : Fail(*error);
  return on_disk(DiskName::ToRead(from_directory, from, false).c_str(),
                 DiskName::ToChange(to_directory, to, Change::kReplaceFile, false).c_str());
}

}  // namespace

extern "C" {

// Opening

int openat(int directory, const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = NeedsMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return Open(directory, name, flags, mode);
}

int open(const char* name, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = NeedsMode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return Open(AT_FDCWD, name, flags, mode);
}

// Programs that were compiled with _FORTIFY_SOURCE call these two.
int __open_2(const char* name, int flags) { return Open(AT_FDCWD, name, flags, 0); }

int __openat_2(int directory, const char* name, int flags) {
  return Open(directory, name, flags, 0);
}

int creat(const char* name, mode_t mode) {
  return Open(AT_FDCWD, name, O_WRONLY | O_CREAT | O_TRUNC, mode);
}

FILE* fopen(const char* name, const char* mode) {
  return RANKMEM_NEXT(fopen)(NameToOpen(AT_FDCWD, name, FlagsFor(mode)).c_str(), mode);
}

int mkostemps(char* pattern, int suffix_length, int flags) {
  return MakeUnique(pattern, Change::kAddFile, [&](char* located) {
    return RANKMEM_NEXT(mkostemps)(located, suffix_length, flags);
  });
}

int mkostemp(char* pattern, int flags) { return mkostemps(pattern, 0, flags); }

int mkstemps(char* pattern, int suffix_length) { return mkostemps(pattern, suffix_length, 0); }

int mkstemp(char* pattern) { return mkostemps(pattern, 0, 0); }

[[gnu::alias("mkostemp")]] int mkostemp64(char*, int);
[[gnu::alias("mkstemp")]] int mkstemp64(char*);
[[gnu::alias("open")]] int open64(const char*, int, ...);
[[gnu::alias("openat")]] int openat64(int, const char*, int, ...);
[[gnu::alias("__open_2")]] int __open64_2(const char*, int);
[[gnu::alias("__openat_2")]] int __openat64_2(int, const char*, int);
[[gnu::alias("creat")]] int creat64(const char*, mode_t);
[[gnu::alias("fopen")]] FILE* fopen64(const char*, const char*);

// Looking

int stat(const char* name, struct stat* status) noexcept { return Stat(AT_FDCWD, name, status, 0); }

int stat64(const char* name, struct stat64* status) noexcept {
  return Stat(AT_FDCWD, name, status, 0);
}

int lstat(const char* name, struct stat* status) noexcept {
  return Stat(AT_FDCWD, name, status, AT_SYMLINK_NOFOLLOW);
}

int lstat64(const char* name, struct stat64* status) noexcept {
  return Stat(AT_FDCWD, name, status, AT_SYMLINK_NOFOLLOW);
}

int fstatat(int directory, const char* name, struct stat* status, int flags) noexcept {
  return Stat(directory, name, status, flags);
}

int fstatat64(int directory, const char* name, struct stat64* status, int flags) noexcept {
  return Stat(directory, name, status, flags);
}

// Programs that were built with a C library before 2.33, as wheels are, call these instead.

int __xstat(int /*version*/, const char* name, struct stat* status) noexcept {
  return Stat(AT_FDCWD, name, status, 0);
}

int __xstat64(int /*version*/, const char* name, struct stat64* status) noexcept {
  return Stat(AT_FDCWD, name, status, 0);
}

int __lxstat(int /*version*/, const char* name, struct stat* status) noexcept {
  return Stat(AT_FDCWD, name, status, AT_SYMLINK_NOFOLLOW);
}

int __lxstat64(int /*version*/, const char* name, struct stat64* status) noexcept {
  return Stat(AT_FDCWD, name, status, AT_SYMLINK_NOFOLLOW);
}

int __fxstatat(int /*version*/, int directory, const char* name, struct stat* status,
               int flags) noexcept {
  return Stat(directory, name, status, flags);
}

int __fxstatat64(int /*version*/, int directory, const char* name, struct stat64* status,
                 int flags) noexcept {
  return Stat(directory, name, status, flags);
}

int statx(int directory, const char* name, int flags, unsigned mask,
          struct statx* status) noexcept {
  const DiskName located = DiskName::ToRead(directory, name, Follows(flags));
  return RANKMEM_NEXT(statx)(directory, located.c_str(), flags, mask, status);
}

int statvfs64(const char* name, struct statvfs64* status) noexcept {
  return RANKMEM_NEXT(statvfs64)(DiskName::ToRead(AT_FDCWD, name).c_str(), status);
}

int access(const char* name, int mode) noexcept {
  return RANKMEM_NEXT(access)(DiskName::ToRead(AT_FDCWD, name).c_str(), mode);
}

int faccessat(int directory, const char* name, int mode, int flags) noexcept {
  const DiskName located = DiskName::ToRead(directory, name, Follows(flags));
  return RANKMEM_NEXT(faccessat)(directory, located.c_str(), mode, flags);
}

ssize_t readlinkat(int directory, const char* name, char* target, size_t capacity) noexcept {
  const DiskName located = DiskName::ToRead(directory, name, false);
  return RANKMEM_NEXT(readlinkat)(directory, located.c_str(), target, capacity);
}

ssize_t readlink(const char* name, char* target, size_t capacity) noexcept {
  return readlinkat(AT_FDCWD, name, target, capacity);
}

ssize_t listxattr(const char* name, char* list, size_t capacity) noexcept {
  return RANKMEM_NEXT(listxattr)(DiskName::ToRead(AT_FDCWD, name).c_str(), list, capacity);
}

ssize_t llistxattr(const char* name, char* list, size_t capacity) noexcept {
  return RANKMEM_NEXT(llistxattr)(DiskName::ToRead(AT_FDCWD, name, false).c_str(), list, capacity);
}

char* realpath(const char* name, char* resolved) noexcept {
  // Asked by name alone, `dlsym` may give an old version that needs `resolved`.
  std::array<char, PATH_MAX> buffer{};
  const DiskName located = DiskName::ToRead(AT_FDCWD, name);
  char* path = RANKMEM_NEXT(realpath)(located.c_str(), resolved ? resolved : buffer.data());
  return path && !resolved ? strdup(path) : path;
}

int chdir(const char* name) noexcept {
  return RANKMEM_NEXT(chdir)(DiskName::ToRead(AT_FDCWD, name).c_str());
}

// Changing

int truncate(const char* name, off_t length) noexcept {
  const Change change = length == 0 ? Change::kReplaceFile : Change::kAlterExisting;
  return RANKMEM_NEXT(truncate)(DiskName::ToChange(AT_FDCWD, name, change).c_str(), length);
}

[[gnu::alias("truncate")]] int truncate64(const char*, off64_t) noexcept;

int fchmodat(int directory, const char* name, mode_t mode, int flags) noexcept {
  const DiskName located =
      DiskName::ToChange(directory, name, Change::kAlterExisting, Follows(flags));
  return RANKMEM_NEXT(fchmodat)(directory, located.c_str(), mode, flags);
}

int chmod(const char* name, mode_t mode) noexcept { return fchmodat(AT_FDCWD, name, mode, 0); }

int utimensat(int directory, const char* name, const timespec* times, int flags) noexcept {
  const DiskName located =
      DiskName::ToChange(directory, name, Change::kAlterExisting, Follows(flags));
  return RANKMEM_NEXT(utimensat)(directory, located.c_str(), times, flags);
}

int mkdirat(int directory, const char* name, mode_t mode) noexcept {
  const DiskName located = DiskName::ToChange(directory, name, Change::kAddFolder, false);
  return RANKMEM_NEXT(mkdirat)(directory, located.c_str(), mode);
}

int mkdir(const char* name, mode_t mode) noexcept { return mkdirat(AT_FDCWD, name, mode); }

char* mkdtemp(char* pattern) noexcept {
  const auto make = [](char* located) { return RANKMEM_NEXT(mkdtemp)(located) != nullptr; };
  return MakeUnique(pattern, Change::kAddFolder, make) ? pattern : nullptr;
}

int symlinkat(const char* target, int directory, const char* name) noexcept {
  const DiskName located = DiskName::ToChange(directory, name, Change::kAddFile, false);
  return RANKMEM_NEXT(symlinkat)(target, directory, located.c_str());
}

int symlink(const char* target, const char* name) noexcept {
  return symlinkat(target, AT_FDCWD, name);
}

int linkat(int from_directory, const char* from, int to_directory, const char* to,
           int flags) noexcept {
  return ChangeTwo(&ViewPath::LinkTo, from_directory, from, to_directory, to,
                   [&](const char* source, const char* target) {
                     return RANKMEM_NEXT(linkat)(from_directory, source, to_directory, target,
                                                 flags);
                   });
}

int link(const char* from, const char* to) noexcept {
  return linkat(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int renameat2(int from_directory, const char* from, int to_directory, const char* to,
              unsigned flags) noexcept {
  // Callers know this answer from file systems that lack the flags, and manage without them.
  if (flags != 0 && Interception().ForChanging(to_directory, to, false)) return Fail(EINVAL);
  return ChangeTwo(&ViewPath::RenameTo, from_directory, from, to_directory, to,
                   [&](const char* source, const char* target) {
                     return RANKMEM_NEXT(renameat2)(from_directory, source, to_directory, target,
                                                    flags);
                   });
}

int renameat(int from_directory, const char* from, int to_directory, const char* to) noexcept {
  return renameat2(from_directory, from, to_directory, to, 0);
}

int rename(const char* from, const char* to) noexcept {
  return renameat2(AT_FDCWD, from, AT_FDCWD, to, 0);
}

int unlinkat(int directory, const char* name, int flags) noexcept {
  std::optional<int> error;
  if (const Interception interception;
      const auto path = interception.ForChanging(directory, name, false)) {
    error = path->Remove((flags & AT_REMOVEDIR) != 0);
  }
  if (error) return *error == 0 ? 0 : Fail(*error);
  return RANKMEM_NEXT(unlinkat)(directory, DiskName::ToRead(directory, name, false).c_str(), flags);
}

int unlink(const char* name) noexcept { return unlinkat(AT_FDCWD, name, 0); }

int rmdir(const char* name) noexcept { return unlinkat(AT_FDCWD, name, AT_REMOVEDIR); }

int remove(const char* name) noexcept {
  if (unlink(name) == 0) return 0;
  return errno == EISDIR ? rmdir(name) : -1;
}

}  // extern "C"
}  // namespace rankmem::simulator
