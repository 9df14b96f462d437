#pragma once

#include <utility>

#include "aggregator/categorize/site_traits.h"
#include "aggregator/model/rank_state.h"

namespace rankmem {

// Gives the allocations of one rank their categories, by the rules in docs/figures.md.
//
// Roles, sites and lifetimes settle most of them on any step. The rest need data flow, which only
// traced steps have, so those teach what each site's allocations turn out to be.
class Categorizer {
 public:
  explicit Categorizer(Lessons lessons = {}) : lessons_(std::move(lessons)) {}

  // Draws the conclusions about every allocation. Precondition: `traits` is up to date.
  void Categorize(const SiteTraitsTable& traits, Segment& segment);

  const Lessons& lessons() const { return lessons_; }

 private:
  void Apply(const SiteTraitsTable& traits, Segment& segment) const;
  void Learn(const SiteTraitsTable& traits, Segment& segment);

  Lessons lessons_;
};

}  // namespace rankmem
