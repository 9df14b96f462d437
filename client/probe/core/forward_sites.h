// ForwardSites remembers the site in the forward pass at which each recent autograd node was made,
// so that an allocation in backward can name the user's line. The table has a fixed size, and new
// entries overwrite old ones.
//
// The SiteFinder owns it, and the probe's lock guards it.
#pragma once

#include <cstdint>
#include <vector>

#include "client/probe/core/hash.h"
#include "client/probe/core/libtorch.h"
#include "client/ring/record.h"

namespace rankmem::probe {

class ForwardSites {
 public:
  void Remember(NodeNumber node, ring::SiteId site) {
    const uint64_t key = KeyOf(node);
    entries_[key % kCapacity] = {CheckOf(key), site};
  }

  // A node that allocated nothing in forward, such as a view's, gets its nearest neighbour's site.
  ring::SiteId Find(NodeNumber node) const {
    for (uint64_t distance = 0; distance <= kMaxDistance; ++distance) {
      for (const uint64_t key : {KeyOf(node) + distance, KeyOf(node) - distance}) {
        const Entry& entry = entries_[key % kCapacity];
        if (entry.check == CheckOf(key)) return entry.site;
      }
    }
    return 0;
  }

 private:
  static constexpr uint64_t kCapacity = uint64_t{1} << 17U;
  static constexpr uint64_t kMaxDistance = 32;

  struct Entry {
    uint32_t check = 0;
    ring::SiteId site = 0;
  };

  static uint64_t KeyOf(NodeNumber node) { return Mix(0, node.thread) + node.sequence; }
  static uint32_t CheckOf(uint64_t key) { return key / kCapacity << 1U | 1U; }

  std::vector<Entry> entries_ = std::vector<Entry>(kCapacity);
};

}  // namespace rankmem::probe
