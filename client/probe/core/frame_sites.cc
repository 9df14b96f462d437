#include "client/probe/core/frame_sites.h"

#include <optional>
#include <string>

namespace rankmem::probe {
namespace {

using ring::FrameKind;

// A function may take many steps to reach all of its lines, but few lines call many functions.
constexpr GrowthLimiter::Limit kNewLinesLimit{.steps = 64};
constexpr GrowthLimiter::Limit kNewNamesLimit{.steps = 16, .members = 1024};
constexpr size_t kMaxSitesWithAddresses = 1024;

}  // namespace

ring::SiteId FrameSites::SiteOf(ring::SiteId caller, const Interpreter::Frame& frame,
                                uint64_t step) {
  if (const ModuleName* named = NameOf(frame.module, frame.module_class)) {
    return dictionary_.Site({.frame_kind = FrameKind::kModule,
                             .parent = caller,
                             .name = named->path,
                             .column = named->is_main_model ? 1U : 0U});
  }
  const std::string name = names_.Generalize(frame.function, step);
  if (!frame.module) {
    return Define({.parent = caller, .line = frame.line, .column = frame.column}, name,
                  names_.Generalize(frame.file, step), step);
  }
  ring::SiteRecord site{.frame_kind = FrameKind::kModule, .parent = caller};
  if (!keeps_addresses_ || sites_with_addresses_ == kMaxSitesWithAddresses)
    return Define(site, name, "", step);
  site.name = dictionary_.Text(name);
  site.module = reinterpret_cast<uintptr_t>(frame.module);
  if (!dictionary_.FindSite(site)) ++sites_with_addresses_;
  return dictionary_.Site(site);
}

ring::SiteId FrameSites::Define(ring::SiteRecord site, std::string_view name, std::string_view file,
                                uint64_t step) {
  const std::optional<ring::TextId> name_id = dictionary_.FindText(name);
  const std::optional<ring::TextId> file_id = dictionary_.FindText(file);
  if (name_id && file_id) {
    site.name = *name_id;
    site.file = *file_id;
    if (const std::optional<ring::SiteId> known = dictionary_.FindSite(site)) return *known;
  }
  if (site.parent >= callees_.size()) callees_.resize(site.parent + 1);
  if (!callees_[site.parent].Add(step, name_id && file_id ? kNewLinesLimit : kNewNamesLimit)) {
    name = kGeneratedName;
    if (site.frame_kind == FrameKind::kPython) file = kGeneratedName;
    site.line = 0;
    site.column &= kGradIsOff;
  }
  site.name = dictionary_.Text(name);
  site.file = dictionary_.Text(file);
  return dictionary_.Site(site);
}

}  // namespace rankmem::probe
