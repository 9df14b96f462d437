#include "client/simulator/guard/interception.h"

#include <cerrno>
#include <utility>

#include "client/simulator/job/settings.h"

namespace rankmem::simulator {
namespace {

// A memory allocator may open files while it starts, so this must not need it.
[[gnu::tls_model("initial-exec")]] thread_local bool is_intercepting = false;

// rankmem's own relays are among the job's processes, and their recordings are wanted.
bool IsGuarded() {
  static const bool is_guarded = !Variable(kGuardVariable).empty() &&
                                 !Variable(kFolderVariable).empty() &&
                                 std::string_view(program_invocation_short_name) != "rankmem";
  return is_guarded;
}

}  // namespace

Interception::Interception()
    : is_outermost_(!std::exchange(is_intercepting, true)), saved_errno_(errno) {}

Interception::~Interception() {
  if (is_outermost_) is_intercepting = false;
  errno = saved_errno_;
}

std::optional<ViewPath> Interception::ForReading(int directory, const char* name,
                                                 bool follow) const {
  if (!is_outermost_ || !IsGuarded() || !IsAnythingHeld()) return std::nullopt;
  return ViewPath::Resolve(directory, name, follow);
}

std::optional<ViewPath> Interception::ForChanging(int directory, const char* name,
                                                  bool follow) const {
  if (!is_outermost_ || !IsGuarded()) return std::nullopt;
  return ViewPath::Resolve(directory, name, follow);
}

DiskName DiskName::ToRead(int directory, const char* name, bool follow) {
  const Interception interception;
  const std::optional<ViewPath> path = interception.ForReading(directory, name, follow);
  return {name, path ? path->Location() : ""};
}

DiskName DiskName::ToChange(int directory, const char* name, ViewPath::Change change, bool follow) {
  const Interception interception;
  const std::optional<ViewPath> path = interception.ForChanging(directory, name, follow);
  return {name, path ? path->LocationFor(change) : ""};
}

}  // namespace rankmem::simulator
