#pragma once

#include <utility>

#include "aggregator/model/rank_state.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

// Gives the allocations of one rank their categories, by the rules in docs/figures.md.
//
// Roles, sites and lifetimes settle most of them on any step. The rest need data flow, which only
// traced steps have, so those teach what each site's allocations turn out to be.
class Categorizer {
 public:
  explicit Categorizer(LearnedSites learned = {}) : learned_(std::move(learned)) {}

  // Draws the conclusions about every allocation. Precondition: `traits` is up to date.
  void Categorize(const SiteTraitsTable& traits, Chunk& chunk);

  const LearnedSites& learned() const { return learned_; }

 private:
  void Apply(const SiteTraitsTable& traits, Chunk& chunk) const;
  void Learn(const SiteTraitsTable& traits, Chunk& chunk);

  LearnedSites learned_;
};

}  // namespace rankmem
