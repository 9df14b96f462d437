#include "aggregator/diagnose/leaks/causes.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "aggregator/diagnose/findings.h"
#include "aggregator/model/parts.h"

namespace rankmem::diagnose {
namespace {

// The more specific causes come first.
constexpr std::array kCausesInGraphs = {CauseIsGradientGraph, CauseIsFunctionContext,
                                        CauseIsExtendedGraph, CauseIsStoredGraph};

// The remaining causes follow from what the tensors are.
struct Origin {
  const char* cause;
  bool (*matches)(Category, const SiteTraits&);
  const char* advice;
};

constexpr auto kOrigins = std::to_array<Origin>({
    {"kept_batches", [](Category, const SiteTraits& site) { return site.in_loader; },
     "The tensors come from a data loader, and the training process keeps them. If the loop uses "
     "itertools.cycle(loader), which stores every batch, use a generator with `while True: yield "
     "from loader` instead. Otherwise limit the list of batches or the dataset's cache."},
    {"kept_models",
     [](Category category, const SiteTraits& site) {
       return site.builds_model || category == Category::kParameter;
     },
     "The program builds modules again and again, and the earlier ones stay alive. Build them once "
     "if you can. Between folds or trials, keep only the scores or a saved checkpoint, and delete "
     "the model together with its optimizer and scheduler."},
    // Of the state of torch's own optimizers, only a sparse tensor has no bound.
    {"sparse_momentum", [](Category, const SiteTraits& site) { return site.in_builtin_optimizer; },
     "The optimizer's state has become larger than the parameters. A sparse momentum does so, "
     "because it keeps the entries of every step apart. Set momentum=0 for parameters with sparse "
     "gradients, or use torch.optim.SparseAdam or dense gradients."},
    {"optimizer_history", [](Category, const SiteTraits& site) { return site.in_optimizer; },
     "The tensors are the optimizer's own history, to which it adds in every step. Nothing needs "
     "to "
     "change if the optimizer limits its length. Otherwise have it drop the oldest entries, or "
     "update its state in place."},
});

// Returns whether the rank has gained more than the graphs of a few steps while the tensors grew.
bool GraphsGrow(Evidence& evidence, uint32_t rank, const GrowingTensors& leaked) {
  const auto nodes_in = [&](uint64_t step) -> uint64_t {
    const auto rows = evidence.Steps(
        {.first_step = step, .last_step = step, .rank = rank, .devices = {kCpu, kCpu}});
    return rows.empty() ? 0 : rows[0].summary.host_usage().graph_nodes();
  };
  if (leaked.first_step >= leaked.last_step) return false;
  const uint64_t first = nodes_in(leaked.first_step);
  const uint64_t middle = nodes_in((leaked.first_step + leaked.last_step) / 2);
  const uint64_t last = nodes_in(leaked.last_step);
  return first < middle && middle < last && last - first >= leaked.last_step - leaked.first_step;
}

bool AreLeftToTheCollector(const Leak& leak) {
  if (!leak.traced) return false;
  absl::flat_hash_map<SiteId, uint64_t> collected;
  for (const Allocation& allocation : leak.traced->allocations)
    collected[allocation.site] += allocation.collected ? allocation.bytes : 0;
  return leak.Mostly([&](const PeakPart& part) { return collected[part.site] > part.bytes / 2; });
}

}  // namespace

bool Leak::Mostly(absl::FunctionRef<bool(const PeakPart&)> test) const {
  uint64_t bytes = 0;
  for (const PeakPart& part : parts) bytes += test(part) ? part.bytes : 0;
  return bytes > BreakdownOf(parts).total() / 2;
}

Leak ReadLeak(Evidence& evidence, const TimeSeries& series, const GrowingTensors& leaked) {
  Leak leak{evidence.traits(), GraphSites(evidence.traits()), leaked.parts,
            GraphsGrow(evidence, series.rank, leaked)};
  if (const std::optional<uint64_t> step = evidence.LastTracedStep(series.rank))
    leak.traced = evidence.LastChunk(series.rank, *step);
  leak.gain = evidence.LastChunk(series.rank, leaked.step_of_gain.value_or(leaked.last_step));
  leak.holder = FindHolder(evidence, series.rank, leak);
  return leak;
}

std::optional<v1::Holder> FindHolder(Evidence& evidence, uint32_t rank, const Leak& leak) {
  absl::flat_hash_set<SiteId> leaking;
  for (const PeakPart& part : leak.parts) leaking.insert(part.site);
  const v1::Holder* best = nullptr;
  uint64_t most_bytes = 0;
  for (const CensusOfStep& taken : evidence.Censuses(rank)) {
    // The other censuses look only at variables, which hold the latest tensors of any line.
    if (taken.census.reason() != v1::CENSUS_REASON_GROWTH &&
        taken.census.reason() != v1::CENSUS_REASON_EXIT)
      continue;
    for (const v1::Holder& holder : taken.census.holders()) {
      uint64_t bytes = 0;
      for (int row = 0; row < holder.sites_size(); ++row)
        bytes += leaking.contains(holder.sites(row)) ? holder.sizes(row) : 0;
      if (bytes > most_bytes) best = &holder;
      most_bytes = std::max(most_bytes, bytes);
    }
  }
  return best ? std::optional(*best) : std::nullopt;
}

LeakCause CauseIsReferenceCycle() {
  return {"reference_cycle",
          "Break the reference cycle that holds the tensors from the listed lines. Typical causes "
          "are an object that refers to itself and a stored exception. For tensors on a GPU, "
          "torch.utils.viz._cycles.warn_tensor_cycles() shows the cycle."};
}

LeakCause CauseOfLeak(const Leak& leak) {
  for (const auto find : kCausesInGraphs) {
    if (std::optional<LeakCause> cause = find(leak)) return *std::move(cause);
  }
  if (AreLeftToTheCollector(leak)) return CauseIsReferenceCycle();
  for (const Origin& origin : kOrigins) {
    const auto matches = [&](const PeakPart& part) {
      return origin.matches(part.category, leak.traits[part.site]);
    };
    if (leak.Mostly(matches)) return {origin.cause, origin.advice};
  }
  return {"kept_tensors",
          "Find the list, queue or attribute that holds the tensors from the listed lines. Limit "
          "its length, or store a number such as .item() instead. If it holds slices, store their "
          ".clone(), because a slice keeps the whole tensor alive. If nothing holds the tensors, "
          "look for a reference cycle.",
          LinesThatSlice(leak)};
}

void SetCause(const LeakCause& cause, const std::vector<v1::Site>& sites, v1::Finding& finding) {
  finding.set_cause(cause.name);
  finding.set_advice(cause.advice);
  SetSites(cause.lines, finding);
  AddSites(sites, finding);
}

}  // namespace rankmem::diagnose
