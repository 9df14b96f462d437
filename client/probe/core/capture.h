// A Capture lists the allocations of one `with rankmem.record()` block, and the order in which they
// were made and freed. Memory that is older than the block does not appear, even if it is freed.
//
// The Tracker owns one for each open block, and fills it under the probe's lock.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "client/probe/core/flat_map.h"
#include "client/probe/core/recorder.h"

namespace rankmem::probe {

class Capture {
 public:
  struct Allocation {
    uint64_t bytes = 0;
    ring::Device device = ring::kCpu;
    ring::SiteId site = 0;
    ring::SiteId operator_site = 0;  // of the innermost operator that was running, or 0
    bool freed = false;
    ring::SiteId shape = 0;
  };

  // A Result refers to nothing in the session, so it can be read without the lock.
  struct Result {
    std::vector<Allocation> allocations;
    // This has an allocation's index when it is made, and again when it is freed.
    std::vector<size_t> changes;
    // These are copies of the Dictionary. The first entry of each has the id 1.
    std::vector<std::string> texts;
    std::vector<ring::SiteRecord> sites;
  };

  RANKMEM_RARE void Allocate(const Block& block, ring::SiteId site, ring::SiteId operator_site) {
    Free(block.address);  // in case no hook saw that
    live_.Set(block.address, result_.allocations.size());
    result_.changes.push_back(result_.allocations.size());
    result_.allocations.push_back({block.bytes, block.device, site, operator_site});
  }

  RANKMEM_RARE void Free(const void* address) {
    const std::optional<size_t> index = live_.Take(address);
    if (!index) return;
    result_.allocations[*index].freed = true;
    result_.changes.push_back(*index);
  }

  void SetShape(const void* address, ring::SiteId shape) {
    if (const size_t* index = live_.Find(address)) result_.allocations[*index].shape = shape;
  }

  Result Finish(const Dictionary& dictionary) && {
    result_.texts = dictionary.CopyTexts();
    result_.sites = dictionary.CopySites();
    return std::move(result_);
  }

 private:
  Result result_;
  FlatMap<const void*, size_t> live_;  // the index of each allocation that is not freed yet
};

}  // namespace rankmem::probe
