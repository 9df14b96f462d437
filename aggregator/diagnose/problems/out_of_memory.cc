// This check reports an allocation that failed. It says what held the memory at that moment, and
// whether the cause was fragmentation or too little memory.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <map>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/problems/fragmentation.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/words.h"
#include "aggregator/query/attribution.h"

namespace rankmem::diagnose {
namespace {

struct MemoryAtFailure {
  std::vector<PeakPart> held;
  std::optional<SiteId> request{};
};

// Falls back to the step's peak if the step's events are no longer stored.
MemoryAtFailure ReadMemoryAtFailure(Evidence& evidence, uint32_t rank, Device device,
                                    uint64_t step) {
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

const char* DescribeCategory(Category category) {
  constexpr std::array<const char*, kCategories.size()> kWords = {
      "parameters",
      "gradients",
      "optimizer state",
      "module buffers",
      "buffers for communication between ranks",
      "temporary tensors",
      "inputs",
      "activations",
      "autograd_detail (intermediate results of the backward pass)",
      "unknown (tensors that rankmem cannot assign to the model, the optimizer or the batch)"};
  return kWords[static_cast<size_t>(category)];
}

const char* AdviceOnCapacity(Category largest, const v1::FailedAllocation& failure) {
  if (failure.bytes() > failure.live_bytes()) {
    return "Check the shape of the tensor that could not be allocated, or compute it in smaller "
           "pieces. It is larger than all other tensors together.";
  }
  switch (largest) {
    case Category::kActivation:
    case Category::kInput:
    case Category::kAutogradDetail:
    case Category::kTemporary:
      return "Lower the batch size and make up for it with gradient accumulation, or use "
             "activation checkpointing.";
    case Category::kOptimizerState:
      return "Shard the optimizer state across ranks with ZeroRedundancyOptimizer or FSDP.";
    case Category::kUnknown:
      return "Check whether the step needs the tensors from the first listed lines, and delete "
             "those that it does not need.";
    default:
      return "Shard the model across ranks with FSDP, or train it in a smaller data type such as "
             "bfloat16.";
  }
}

void ExplainFailure(Evidence& evidence, const history::RankRecord& rank, Device device,
                    v1::Finding& finding) {
  const v1::FailedAllocation& failure = finding.failed_allocation();
  const MemoryAtFailure memory =
      ReadMemoryAtFailure(evidence, rank.description.rank(), device, failure.step());
  std::vector<v1::Site> sites = query::GroupBySite(memory.held, evidence.sites());
  if (memory.request)
    sites.push_back(
        SiteOfLine(evidence.sites(), *memory.request, failure.bytes(), "failed_request"));
  SetSites(std::move(sites), finding);

  const Breakdown held = BreakdownOf(memory.held);
  const Category largest = std::ranges::max(kCategories, {}, [&](Category c) { return held[c]; });
  std::string summary = fmt::format(
      "Rank {} failed to allocate {} in step {}, while it held {} of tensors.",
      rank.description.rank(), Bytes(failure.bytes()), failure.step(), Bytes(failure.live_bytes()));
  if (held[largest] > 0) {
    summary += fmt::format(" The largest share, {}, was {}.", Share(held[largest], held.total()),
                           DescribeCategory(largest));
  }

  if (FailedForFragmentation(failure)) {
    finding.set_cause("fragmentation");
    summary +=
        fmt::format(" The CUDA caching allocator had {} free, but no free block was large enough.",
                    Bytes(failure.reserved_bytes() - failure.live_bytes()));
    finding.set_advice(AdviceOnFragmentation(evidence, rank.description.rank(), device));
  } else {
    finding.set_cause("capacity");
    summary += " Too little memory was available, so fragmentation was not the cause.";
    finding.set_advice(AdviceOnCapacity(largest, failure));
  }
  if (rank.steps > failure.step()) summary += " The program caught the error and went on.";
  finding.set_summary(summary);
}

}  // namespace

void FindOutOfMemory(Evidence& evidence, Findings& problems) {
  // Ranks that failed at the same line share a finding, which describes the first of them.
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
      ExplainFailure(evidence, rank, device, finding);
    }
  }
  for (auto& [line, finding] : by_line) problems.Add(std::move(finding));
}

}  // namespace rankmem::diagnose
