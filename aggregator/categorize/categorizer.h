#pragma once

#include <absl/container/flat_hash_map.h>

#include "aggregator/categorize/site_traits.h"
#include "aggregator/model/segment.h"

namespace rankmem {

// Gives the allocations of one rank their categories, by the rules in docs/figures.md.
//
// Roles, sites and lifetimes settle most of them on any step. The rest need data flow, which only
// traced steps have, so those teach what each site's allocations turn out to be.
class Categorizer {
 public:
  // Sets `category` and `op` of every allocation. Precondition: `traits` is up to date.
  void Categorize(const SiteTraitsTable& traits, Segment& segment);

 private:
  struct Lesson {
    Category category = Category::kUnknown;
    SiteId op = 0;
  };

  void Apply(const SiteTraitsTable& traits, Segment& segment) const;
  void Learn(const SiteTraitsTable& traits, Segment& segment);

  absl::flat_hash_map<SiteId, Lesson> lessons_;
};

}  // namespace rankmem
