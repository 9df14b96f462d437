// ScanTrigger decides whether the probe needs a scan. In a scan, the Python package walks all
// modules and optimizers, and tells the probe each tensor's role, such as parameter or optimizer
// state. That is slow, so a step that can have no new roles should go without one.
//
// A scan is needed if memory that got its role from a scan has been freed, or if there is a
// candidate: a live allocation that has no role and has not been scanned yet. If scans have seen
// allocations from a site and never found a role there, as with activations, that site's later
// allocations are not candidates.
//
// The Recorder owns the trigger. Any thread may use it while holding the probe's lock.
#pragma once

#include <cstdint>
#include <vector>

#include "client/ring/record.h"

namespace rankmem::probe {

class ScanTrigger {
 public:
  bool any() const { return candidates_ > 0 || requested_; }

  // Returns whether the allocation is a candidate.
  bool NoteAllocation(ring::SiteId site) {
    const bool scan_candidate = site >= sites_.size() || sites_[site] != Site::kWithoutRoles;
    candidates_ += scan_candidate ? 1 : 0;
    return scan_candidate;
  }
  void DropCandidate() { --candidates_; }
  void Request() { requested_ = true; }

  void NoteRoleFromScan(ring::SiteId site) { At(site) = Site::kWithRoles; }
  void NoteNoRoleFromScan(ring::SiteId site) {
    if (At(site) == Site::kUnseen) At(site) = Site::kWithoutRoles;
  }
  void EndScan() {
    candidates_ = 0;
    requested_ = false;
  }

 private:
  enum class Site : uint8_t { kUnseen, kWithoutRoles, kWithRoles };

  Site& At(ring::SiteId site) {
    if (site >= sites_.size()) sites_.resize(site + 1);
    return sites_[site];
  }

  std::vector<Site> sites_;
  uint64_t candidates_ = 0;
  bool requested_ = false;
};

}  // namespace rankmem::probe
