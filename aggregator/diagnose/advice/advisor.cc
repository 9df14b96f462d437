#include "aggregator/diagnose/advice/advisor.h"

#include <absl/strings/ascii.h>

#include <algorithm>

namespace rankmem::diagnose {

namespace {

// `path` is empty for a file outside the package.
bool IsIn(std::string_view path, std::string_view start) {
  return !path.empty() && path.starts_with(start);
}

}  // namespace

Advisor::Advisor(const SiteTraitsTable& traits, std::span<const SiteId> sites) {
  const SiteTable& table = traits.sites();
  std::set<SiteId> frames;
  for (SiteId site : sites) {
    while (site != 0 && frames.insert(site).second) site = table[site].parent;
  }
  std::set<SiteId> in_own_module;
  for (const SiteId site : frames) {  // callers come first
    const Frame& frame = table[site];
    const bool own =
        in_own_module.contains(frame.parent) || (frame.user_code && traits[site].in_model);
    if (own) in_own_module.insert(site);
    if (frame.kind == v1::FRAME_KIND_PYTHON) functions_.emplace(frame.file, frame.name, own);
  }
  for (const Vocabulary* framework : kVocabularies) {
    if (std::ranges::any_of(framework->recognised_by, [&](const Code& c) { return HasRun(c); }))
      frameworks_.push_back(framework);
  }
}

bool Advisor::HasRun(const Code& code) const {
  return code.package.empty() || std::ranges::any_of(functions_, [&](const auto& function) {
           const auto& [file, name, in_own_module] = function;
           return (code.function.empty() || name == code.function) &&
                  !(code.outside_own_modules && in_own_module) &&
                  IsIn(PathInPackage(file, code.package), code.path);
         });
}

bool Advisor::IsInUse(Remedy remedy) const {
  const auto shows_it = [&](const Vocabulary* vocabulary) {
    return std::ranges::any_of(vocabulary->signs, [&](const Sign& sign) {
      return sign.remedy == remedy && HasRun(sign.code);
    });
  };
  if (const Vocabulary* framework = DeciderOf(remedy)) return shows_it(framework);
  return shows_it(&kTorchVocabulary) || std::ranges::any_of(frameworks_, shows_it);
}

bool Advisor::RunsTheLoop() const {
  return std::ranges::find_first_of(frameworks_, kRunTheLoop) != frameworks_.end();
}

std::string Advisor::Clauses(std::initializer_list<Remedy> remedies) const {
  std::string text;
  for (const Remedy remedy : remedies) {
    std::string_view clause = FrameworksClause(remedy);
    if (clause.empty()) clause = ClauseIn(kTorchVocabulary, remedy);
    if (!clause.empty() && !IsInUse(remedy))
      text.append(text.empty() ? "" : ", or ").append(clause);
  }
  return text;
}

std::string Advisor::Sentence(std::initializer_list<Remedy> remedies) const {
  std::string text = Clauses(remedies);
  if (text.empty()) return text;
  text[0] = absl::ascii_toupper(text[0]);
  return text + ".";
}

std::string_view Advisor::ClauseIn(const Vocabulary& vocabulary, Remedy remedy) const {
  for (const Setting& setting : vocabulary.settings) {
    if (setting.remedy == remedy && HasRun(setting.needs)) return setting.clause;
  }
  return {};
}

const Vocabulary* Advisor::DeciderOf(Remedy remedy) const {
  const auto decider = std::ranges::find_if(frameworks_, [&](const Vocabulary* framework) {
    return std::ranges::count(framework->decides, remedy) > 0;
  });
  return decider == frameworks_.end() ? nullptr : *decider;
}

std::string_view Advisor::FrameworksClause(Remedy remedy) const {
  if (const Vocabulary* framework = DeciderOf(remedy)) return ClauseIn(*framework, remedy);
  for (const Vocabulary* framework : frameworks_) {
    if (const std::string_view clause = ClauseIn(*framework, remedy); !clause.empty())
      return clause;
  }
  return {};
}

}  // namespace rankmem::diagnose
