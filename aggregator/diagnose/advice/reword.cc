#include "aggregator/diagnose/advice/reword.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/advice/advisor.h"
#include "aggregator/diagnose/diagnose.h"
#include "aggregator/diagnose/savings/savings.h"

namespace rankmem::diagnose {
namespace {

struct Rewording {
  std::string_view kind;
  std::string_view cause;
  Remedy remedy;
  // The new advice. It may have the check's own {advice}, and the framework's setting as a {clause}
  // or as a {sentence}.
  std::string_view text = "{advice} {sentence}";
};

constexpr auto kRewordings = std::to_array<Rewording>({
    {"activation_checkpointing", "", Remedy::kCheckpointActivations,
     "Use activation checkpointing on these blocks: {clause}. Their forward pass then runs twice "
     "in "
     "each step."},
    {"optimizer_peak", "", Remedy::kFuseOptimizer, "{sentence}"},
    {"duplicate_gradient_buckets", "", Remedy::kViewGradients, "{sentence}"},
    {"replicated_optimizer_state", "", Remedy::kShardOptimizer,
     "Shard the optimizer state: {clause}. The prediction counts only that state, and not the "
     "buffers that sharding adds or whatever else it shards."},
    {"rank_imbalance", "longer_batches", Remedy::kEvenBatches},
    {"spike", "long_batch", Remedy::kShorterSamples},
    {"spike", "extra_work", Remedy::kSaveShards},
    {"host_growth", "workers", Remedy::kFewerWorkers},
    {"killed", "", Remedy::kFewerWorkers},
});

bool IsInFamily(const SiteTable& sites, SiteId site, std::string_view family) {
  for (; site != 0; site = sites[site].parent) {
    if (sites[site].kind == v1::FRAME_KIND_MODULE && FamilyOf(sites[site].name) == family)
      return true;
  }
  return false;
}

// Returns the sites that the finding's step has used, or only those in the finding's blocks.
std::vector<SiteId> SitesBehind(Evidence& evidence, const v1::Finding& finding) {
  const uint64_t last = std::max<uint64_t>(evidence.steps(), 1) - 1;
  std::optional<Chunk> chunk =
      evidence.LastChunk(finding.ranks(0), finding.has_step() ? finding.step() : last);
  if (!chunk) chunk = evidence.LastChunk(finding.ranks(0), last);
  if (!chunk) return {};
  std::set<SiteId> sites;
  for (const Allocation& allocation : chunk->allocations) sites.insert(allocation.site);
  std::erase_if(sites, [&](SiteId site) {
    return !finding.module().empty() && !IsInFamily(evidence.sites(), site, finding.module());
  });
  return {sites.begin(), sites.end()};
}

// Returns whether the finding still stands.
bool Reword(Evidence& evidence, v1::Finding& finding) {
  const auto* const rewording = std::ranges::find_if(kRewordings, [&](const Rewording& each) {
    return each.kind == finding.kind() && each.cause == finding.cause();
  });
  if (rewording == kRewordings.end()) return true;
  const Remedy remedy = rewording->remedy;
  // The advice on a crash is not about workers.
  if (remedy == Remedy::kFewerWorkers && finding.advice().find("worker") == std::string::npos)
    return true;
  const Advisor advisor(evidence.traits(), SitesBehind(evidence, finding));
  if (!advisor.HasSetting(remedy)) return true;
  if (advisor.IsInUse(remedy)) return std::ranges::count(kSavingKinds, finding.kind()) == 0;
  finding.set_advice(fmt::format(fmt::runtime(rewording->text),
                                 fmt::arg("advice", finding.advice()),
                                 fmt::arg("clause", advisor.Clauses({remedy})),
                                 fmt::arg("sentence", advisor.Sentence({remedy}))));
  return true;
}

}  // namespace

void RewordForFrameworks(Evidence& evidence, std::vector<v1::Finding>& findings) {
  std::vector<v1::Finding> standing;
  for (v1::Finding& finding : findings) {
    if (Reword(evidence, finding)) standing.push_back(std::move(finding));
  }
  findings = std::move(standing);
}

}  // namespace rankmem::diagnose
