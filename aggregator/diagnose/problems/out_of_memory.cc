// A request that failed, what held the memory then, and whether there was room for it in pieces.
#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/problems/fragmentation.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

struct Scene {
  std::vector<PeakPart> held;
  std::optional<SiteId> request{};
};

// Without the step's events, its peak is the next best.
Scene SceneOf(Evidence& evidence, uint32_t rank, Device device, uint64_t step) {
  const std::vector<Chunk> chunks = evidence.Chunks(rank, step);
  for (size_t s = chunks.size(); s-- > 0;) {
    const std::vector<Event>& events = chunks[s].events;
    for (size_t i = events.size(); i-- > 0;) {
      if (events[i].kind == v1::EVENT_KIND_FAIL)
        return {PartsAfter(chunks[s], i, device), events[i].subject};
    }
  }
  return {evidence.PeakParts(rank, device, step)};
}

const char* AdviceOn(Category largest, const v1::FailedAllocation& failure) {
  if (failure.bytes() > failure.live_bytes())
    return "The request alone is larger than all that was in use: check its shape, or work on it "
           "in pieces.";
  switch (largest) {
    case Category::kActivation:
    case Category::kInput:
    case Category::kAutogradDetail:
    case Category::kTemporary:
      return "Use a smaller batch with gradient accumulation, or checkpoint the activations.";
    case Category::kOptimizerState:
      return "Shard the optimizer's state with ZeroRedundancyOptimizer or FSDP.";
    case Category::kUnknown:
      return "Free what the first of these lines hold, if the step does not need it.";
    default:
      return "Shard the model with FSDP, or train it in a smaller data type.";
  }
}

void Explain(Evidence& evidence, const history::RankRecord& rank, Device device,
             v1::Finding& finding) {
  const v1::FailedAllocation& failure = finding.failed_allocation();
  const Scene scene = SceneOf(evidence, rank.description.rank(), device, failure.step());
  std::vector<v1::Site> sites = query::GroupBySite(scene.held, evidence.sites());
  if (scene.request)
    sites.push_back(
        SiteOfLine(evidence.sites(), *scene.request, failure.bytes(), "failed_request"));
  SetSites(std::move(sites), finding);

  Breakdown held;
  for (const PeakPart& part : scene.held) held[part.category] += part.bytes;
  const Category largest = std::ranges::max(kCategories, {}, [&](Category c) { return held[c]; });
  std::string summary =
      fmt::format("A request for {} failed in step {}, with {} in tensors", Bytes(failure.bytes()),
                  failure.step(), Bytes(failure.live_bytes()));
  if (held[largest] > 0)
    summary += fmt::format(", {} of it {}", Share(held[largest], held.total()), NameOf(largest));

  if (FailedForFragmentation(failure)) {
    finding.set_cause("fragmentation");
    summary += fmt::format(". The allocator had {} free, but in pieces that were too small.",
                           Bytes(failure.reserved_bytes() - failure.live_bytes()));
    finding.set_advice(AdviceOnFragmentation(evidence, rank.description.rank(), device));
  } else {
    finding.set_cause("capacity");
    summary += ". There was not enough memory, however it is arranged.";
    finding.set_advice(AdviceOn(largest, failure));
  }
  if (rank.steps > failure.step()) summary += " The program caught the error and went on.";
  finding.set_summary(summary);
}

}  // namespace

void FindOutOfMemory(Evidence& evidence, Findings& problems) {
  // The ranks that failed at one line are explained by the first of them.
  std::map<std::pair<std::string, uint32_t>, v1::Finding> by_line;
  for (const history::RankRecord& rank : evidence.ranks()) {
    if (!rank.description.has_failed_allocation()) continue;
    const v1::FailedAllocation& failure = rank.description.failed_allocation();
    const std::pair line(failure.file(), failure.line());
    if (const auto known = by_line.find(line); known != by_line.end()) {
      known->second.add_ranks(rank.description.rank());
    } else if (by_line.size() < Findings::kMaxOfAKind) {
      const Device device = ParseDevices(failure.device()).value_or(DeviceRange{}).first;
      v1::Finding& finding = by_line[line] =
          NewFinding("out_of_memory", rank.description.rank(), device, failure.bytes());
      finding.set_step(failure.step());
      *finding.mutable_failed_allocation() = failure;
      Explain(evidence, rank, device, finding);
    }
  }
  for (auto& [line, finding] : by_line) problems.Add(std::move(finding));
}

}  // namespace rankmem::diagnose
