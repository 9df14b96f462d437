#pragma once

#include <cstdint>
#include <vector>

#include "client/ring/record.h"

namespace rankmem::probe {

// Knows whether a scan for roles could find anything, so that a steady step needs none.
//
// An allocation is *unexplained* from its birth until it is freed, gets a role or has been through
// a scan. One from a site whose allocations a scan has seen, and never given a role, is not even
// that.
class ScanNeed {
 public:
  bool any() const { return unexplained_ > 0 || role_was_freed_; }

  // Returns whether the allocation is unexplained.
  bool NoteBirth(ring::SiteId site) {
    const bool unexplained = site >= sites_.size() || sites_[site] != Site::kPlain;
    unexplained_ += unexplained ? 1 : 0;
    return unexplained;
  }
  void NoteExplained() { --unexplained_; }
  // Something else has its place now, which may be older memory.
  void NoteRoleFreed() { role_was_freed_ = true; }

  void NoteRoleFromScan(ring::SiteId site) { At(site) = Site::kMakesRoles; }
  void NotePassedOver(ring::SiteId site) {
    if (At(site) == Site::kUnseen) At(site) = Site::kPlain;
  }
  void EndScan() {
    unexplained_ = 0;
    role_was_freed_ = false;
  }

 private:
  enum class Site : uint8_t { kUnseen, kPlain, kMakesRoles };

  Site& At(ring::SiteId site) {
    if (site >= sites_.size()) sites_.resize(site + 1);
    return sites_[site];
  }

  std::vector<Site> sites_;
  uint64_t unexplained_ = 0;
  bool role_was_freed_ = false;
};

}  // namespace rankmem::probe
