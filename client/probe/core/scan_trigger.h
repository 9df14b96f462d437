// ScanTrigger knows whether a scan could find anything new, so that a steady step needs none. In a
// scan, the Python package walks all modules and optimizers, and tells the probe each tensor's
// role, such as parameter or optimizer state.
//
// A new allocation is a candidate for a role until it is freed, gets a role or has been through a
// scan. The exception is an allocation from a site whose allocations have been scanned before and
// never had a role. A scan is needed while there is a candidate, or after memory with a role has
// been freed.
//
// The Recorder owns the trigger, and the probe's lock guards it.
#pragma once

#include <cstdint>
#include <vector>

#include "client/ring/record.h"

namespace rankmem::probe {

class ScanTrigger {
 public:
  bool any() const { return candidates_ > 0 || role_was_freed_; }

  // Returns whether the allocation is a candidate.
  bool NoteAllocation(ring::SiteId site) {
    const bool scan_candidate = site >= sites_.size() || sites_[site] != Site::kWithoutRoles;
    candidates_ += scan_candidate ? 1 : 0;
    return scan_candidate;
  }
  void DropCandidate() { --candidates_; }
  // Another tensor has probably taken the role over, and its memory may be old.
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
