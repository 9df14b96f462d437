// An Advisor words remedies in the terms of the frameworks that a rank runs, by the tables of
// settings.h. Call stacks show it which frameworks those are, and which remedies are in use. The
// diagnosis makes one for a finding, and uses it on its own thread.
#pragma once

#include <initializer_list>
#include <set>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "aggregator/diagnose/advice/settings.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem::diagnose {

class Advisor {
 public:
  // `sites` are those of one rank's allocations. The run's whole table would not do, since it has
  // the sites of earlier attempts too, whose settings may have been others.
  Advisor(const SiteTraitsTable& traits, std::span<const SiteId> sites);

  bool HasRun(const Code& code) const;
  bool IsInUse(Remedy remedy) const;
  // Returns whether a framework runs the training loop, so that the user cannot change that.
  bool RunsTheLoop() const;
  // Returns whether one of the rank's frameworks has a setting for the remedy.
  bool HasSetting(Remedy remedy) const { return !FrameworksClause(remedy).empty(); }

  // Returns `do this, or do that`. It leaves out the remedies that are in use, and those that
  // neither the frameworks nor torch have words for.
  std::string Clauses(std::initializer_list<Remedy> remedies) const;
  // Returns the same as a sentence.
  std::string Sentence(std::initializer_list<Remedy> remedies) const;

 private:
  std::string_view ClauseIn(const Vocabulary& vocabulary, Remedy remedy) const;
  const Vocabulary* DeciderOf(Remedy remedy) const;  // or null
  std::string_view FrameworksClause(Remedy remedy) const;

  // Each has a file, a function, and whether a module of the user's own has called it.
  std::set<std::tuple<std::string_view, std::string_view, bool>> functions_;
  std::vector<const Vocabulary*> frameworks_;
};

}  // namespace rankmem::diagnose
