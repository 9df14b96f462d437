// FrameSites turns Python frames into sites, in such a way that the code and the modules which a
// program makes as it runs do not add sites for ever.
//
// A module is known by its path or else by its class, never by its identity. Numbered names of
// files, functions and classes become one, as name_limiter.h describes. If a line still calls
// something new in step after step, its further callees all become one frame, kGeneratedName.
//
// The SiteFinder owns it, and the probe's lock guards it.
#pragma once

#include <cstdint>
#include <vector>

#include "client/probe/core/dictionary.h"
#include "client/probe/core/flat_map.h"
#include "client/probe/core/growth_limiter.h"
#include "client/probe/core/interpreter.h"
#include "client/probe/core/name_limiter.h"

namespace rankmem::probe {

class FrameSites {
 public:
  static constexpr size_t kMaxNamedModules = 200'000;
  struct ModuleName {
    const void* module_class = nullptr;  // another module may have a dead one's address by now
    ring::TextId path = 0;
  };
  using ModuleNames = FlatMap<const void*, ModuleName>;

  explicit FrameSites(Dictionary& dictionary) : dictionary_(dictionary), names_(dictionary) {}

  ring::SiteId SiteOf(ring::SiteId caller, const Interpreter::Frame& frame, uint64_t step);

  // Replaces the paths of all modules.
  void set_module_names(ModuleNames names) { module_names_ = std::move(names); }
  // While this is set, a limited number of sites of modules without a path have the module's
  // address, so that the reader of a capture can fill in a path that is found later.
  void set_keeps_addresses(bool keeps) { keeps_addresses_ = keeps; }

 private:
  ring::SiteId Define(ring::SiteRecord site, std::string_view name, std::string_view file,
                      uint64_t step);

  Dictionary& dictionary_;
  NameLimiter names_;
  ModuleNames module_names_;
  std::vector<GrowthLimiter> callees_;  // by the caller's site
  bool keeps_addresses_ = false;
  size_t sites_with_addresses_ = 0;
};

}  // namespace rankmem::probe
