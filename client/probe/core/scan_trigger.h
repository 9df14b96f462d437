#pragma once

#include <cstdint>
#include <vector>

#include "client/ring/record.h"

namespace rankmem::probe {

// Knows whether a scan for roles could find anything, so that a steady step needs none.
//
// An allocation is *scan_candidate* from its birth until it is freed, gets a role or has been
// through a scan. One from a site whose allocations a scan has seen, and never given a role, is not
// even that.
class ScanTrigger {
 public:
  bool any() const { return candidates_ > 0 || role_was_freed_; }

  // Returns whether the allocation is scan_candidate.
  bool NoteAllocation(ring::SiteId site) {
    const bool scan_candidate = site >= sites_.size() || sites_[site] != Site::kWithoutRoles;
    candidates_ += scan_candidate ? 1 : 0;
    return scan_candidate;
  }
  void DropCandidate() { --candidates_; }
  // Something else has its place now, which may be older memory.
  void NoteRoleFreed() { role_was_freed_ = true; }

  void NoteRoleFromScan(ring::SiteId site) { At(site) = Site::kWithRoles; }
  void NoteNoRoleFromScan(ring::SiteId site) {
    if (At(site) == Site::kUnseen) At(site) = Site::kWithoutRoles;
  }
  void EndScan() {
    candidates_ = 0;
    role_was_freed_ = false;
  }

 private:
  enum class Site : uint8_t { kUnseen, kWithoutRoles, kWithRoles };

  Site& At(ring::SiteId site) {
    if (site >= sites_.size()) sites_.resize(site + 1);
    return sites_[site];
  }

  std::vector<Site> sites_;
  uint64_t candidates_ = 0;
  bool role_was_freed_ = false;
};

}  // namespace rankmem::probe
