// Weights tells a rank's trained parameters from those that nothing trains, by their names. A
// parameter counts as trained unless the evidence excludes that, because advice to freeze a trained
// one would break the job.
//
// savings.cc makes one for each rank that it examines, and the checks use it on the same thread.
#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>

#include "aggregator/diagnose/advice/advisor.h"
#include "aggregator/diagnose/savings/traced_step.h"

namespace rankmem::diagnose {

class Weights {
 public:
  Weights(Evidence& evidence, const TimeSeries& series, const WhatIf& recorded,
          std::span<const TracedStep> traces, const Advisor& advisor);

  // Each of these takes a parameter or its gradient.
  std::string_view NameOf(const Allocation& a) const { return sites_[a.tensor].name; }
  // No optimizer has state for it or updates it, and nothing but clipping uses its gradient.
  bool IsUntrained(const Allocation& a) const { return FactsOf(a).untrained; }
  // It is untrained, gets no gradient, and is not changed in any other way, as an average is.
  bool IsFrozen(const Allocation& a) const;
  bool IsClipped(const Allocation& a) const { return FactsOf(a).clipped; }

  // Returns words for the modules that have the named parameters, such as "`teacher`" or
  // "`encoder` and `stem`", or nothing if they are many. No module that it names has a trained one.
  std::string ModulesOf(const std::set<std::string_view>& names) const;

 private:
  struct Facts {
    bool untrained = false;
    bool updated = false;
    bool written = false;
    bool has_gradient = false;
    bool clipped = false;
    bool used_by_model = false;
  };

  const Facts& FactsOf(const Allocation& a) const;
  void NoteRoles(const Chunk& step);
  void NoteRareTraining(Evidence& evidence, const TimeSeries& series);
  void NoteUses(const TracedStep& trace, const SiteTraitsTable& traits);

  const SiteTable& sites_;
  std::map<std::string_view, Facts> by_name_;
};

}  // namespace rankmem::diagnose
