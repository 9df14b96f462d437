#include "aggregator/diagnose/savings/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

namespace rankmem::diagnose {
namespace {

constexpr size_t kMaxModulesNamed = 3;
constexpr size_t kStepsSearchedForTraining = 12;

bool ClipsGradients(const SiteTable& sites, SiteId site) {
  for (; site != 0; site = sites[site].parent) {
    if (sites[site].file.ends_with("torch/nn/utils/clip_grad.py")) return true;
  }
  return false;
}

}  // namespace

Weights::Weights(Evidence& evidence, const TimeSeries& series, const WhatIf& recorded,
                 std::span<const TracedStep> traces, const Advisor& advisor)
    : sites_(recorded.traits().sites()) {
  NoteRoles(recorded.chunk());
  bool shows_the_optimizer = false;
  for (const TracedStep& trace : traces) {
    // In the first step, the set-up writes every parameter.
    if (trace.chunk().step == 0) continue;
    NoteRoles(trace.chunk());
    NoteUses(trace, recorded.traits());
    shows_the_optimizer |= IsTracedToItsEnd(trace.chunk());
  }
  // An optimizer may update copies of the parameters, or use a kernel that is no operator.
  shows_the_optimizer &= !advisor.HasRun({"deepspeed"}) && !advisor.HasRun({"megatron"}) &&
                         std::ranges::any_of(by_name_, [](const auto& entry) {
                           return entry.second.updated && entry.second.written;
                         });
  for (auto& [name, facts] : by_name_) {
    facts.untrained = !name.empty() && facts.used_by_model && !facts.updated &&
                      (shows_the_optimizer || !facts.has_gradient);
  }
  if (std::ranges::any_of(by_name_, [](const auto& entry) { return entry.second.untrained; }))
    NoteRareTraining(evidence, series);
}

// A generator or an actor may be trained only in every few steps, by an optimizer without state.
// It then gets a new gradient in some steps, and not in others.
void Weights::NoteRareTraining(Evidence& evidence, const TimeSeries& series) {
  const std::span<const Point> recent = series.recent();
  std::map<std::string_view, size_t> steps_with_a_gradient;
  size_t steps = 0;
  for (const Point& point : recent.last(std::min(recent.size(), kStepsSearchedForTraining))) {
    const std::optional<Chunk> step = evidence.LastGroupedChunk(series.rank, point.step);
    if (!step) continue;
    ++steps;
    std::set<std::string_view> names;
    for (const Allocation& a : std::span(step->allocations).subspan(step->carried)) {
      if (a.category == Category::kGradient) names.insert(NameOf(a));
    }
    for (const std::string_view name : names) ++steps_with_a_gradient[name];
  }
  for (const auto& [name, count] : steps_with_a_gradient) {
    if (count < steps) by_name_[name] = {.updated = true};
  }
}

void Weights::NoteRoles(const Chunk& step) {
  for (uint32_t index = 0; index < step.allocations.size(); ++index) {
    const Allocation& a = step.allocations[index];
    // FSDP gathers its parameters anew in each step, and a flat buffer has many names.
    const bool is_gathered = a.category == Category::kParameter && index >= step.carried;
    for (SiteId tensor = a.tensor; tensor != 0; tensor = sites_[tensor].parent) {
      Facts& facts = by_name_[sites_[tensor].name];
      const bool is_flat = a.category == Category::kParameter && sites_[a.tensor].parent != 0;
      facts.updated |= a.category == Category::kOptimizerState || is_gathered || is_flat;
      facts.has_gradient |= a.category == Category::kGradient;
    }
  }
}

void Weights::NoteUses(const TracedStep& trace, const SiteTraitsTable& traits) {
  for (const TracedCall& call : trace.calls()) {
    const SiteTraits& site = traits[call.site];
    for (const uint32_t index : call.reads) {
      const Allocation& a = trace[index];
      if (a.tensor == 0) continue;
      Facts& facts = by_name_[NameOf(a)];
      facts.updated |= site.in_optimizer;
      if (a.category == Category::kParameter) {
        facts.used_by_model |= site.in_model && !site.communication && !site.category;
        facts.written |= std::ranges::count(call.writes, index) > 0;
      } else if (a.category == Category::kGradient && !site.in_backward && !call.makes.empty()) {
        (ClipsGradients(sites_, call.site) ? facts.clipped : facts.updated) = true;
      }
    }
    // An update that is written by hand changes a parameter in place, from its gradient.
    const auto is_gradient = [&](uint32_t i) { return trace[i].category == Category::kGradient; };
    for (const uint32_t index : call.writes) {
      if (trace[index].category == Category::kParameter &&
          std::ranges::any_of(call.reads, is_gradient))
        by_name_[NameOf(trace[index])].updated = true;
    }
  }
}

const Weights::Facts& Weights::FactsOf(const Allocation& a) const {
  static constexpr Facts kNone;
  const bool has_own_name = sites_[a.tensor].parent == 0 && (a.category == Category::kParameter ||
                                                             a.category == Category::kGradient);
  const auto found = has_own_name ? by_name_.find(NameOf(a)) : by_name_.end();
  return found == by_name_.end() ? kNone : found->second;
}

bool Weights::IsFrozen(const Allocation& a) const {
  const Facts& facts = FactsOf(a);
  return facts.untrained && !facts.has_gradient && !facts.written;
}

std::string Weights::ModulesOf(const std::set<std::string_view>& names) const {
  const auto has_trained = [&](std::string_view prefix) {
    for (auto each = by_name_.lower_bound(prefix);
         each != by_name_.end() && each->first.starts_with(prefix); ++each) {
      if (each->second.updated) return true;
    }
    return false;
  };
  std::set<std::string_view> modules;
  for (const std::string_view name : names) {
    size_t end = name.find_first_of(":.");
    while (end != std::string_view::npos && has_trained(name.substr(0, end + 1)))
      end = name.find('.', end + 1);
    modules.insert(name.substr(0, end));
  }
  if (modules.size() > kMaxModulesNamed) return "";
  return fmt::format("`{}`", fmt::join(modules, "` and `"));
}

}  // namespace rankmem::diagnose
