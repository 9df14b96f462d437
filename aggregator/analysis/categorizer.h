// Categorizer gives each allocation of one rank its category, by the rules in docs/figures.md.
//
// Roles, sites and lifetimes settle most categories on any step. The rest need data flow, which
// only traced steps have. The categorizer therefore remembers what each site's allocations were in
// traced steps, and applies that to the other steps.
//
// A RankAnalyzer owns the categorizer, and calls it from one thread.
#pragma once

#include <utility>

#include "aggregator/model/rank_state.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem {

class Categorizer {
 public:
  explicit Categorizer(LearnedSites learned = {}) : learned_(std::move(learned)) {}

  // Sets the category and the operator of every allocation. Precondition: `traits` is up to date.
  void Categorize(const SiteTraitsTable& traits, Chunk& chunk);

  const LearnedSites& learned() const { return learned_; }

 private:
  void Apply(const SiteTraitsTable& traits, Chunk& chunk) const;
  void Learn(const SiteTraitsTable& traits, Chunk& chunk);

  LearnedSites learned_;
};

}  // namespace rankmem
