// This check predicts what ZeroRedundancyOptimizer saves. Under DDP, every rank of the
// data-parallel group has the optimizer state of all parameters. With sharding, a rank has only the
// state of its own share.
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "aggregator/diagnose/savings/savings.h"
#include "aggregator/model/flat_buffers.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

struct Parameter {
  uint64_t bytes = 0;
  uint64_t state_bytes = 0;
};

struct Shard {
  uint64_t state_bytes = 0;
  // Adam's loop over the parameters allocates two temporaries for each one, while the last
  // temporary of the previous parameter is still live.
  uint64_t loop_scratch_bytes = 0;
  uint64_t last_bytes = 0;
};

// Returns the most that any rank gets. ZeroRedundancyOptimizer assigns the largest parameters
// first, each to the rank that has the least so far.
Shard LargestShard(std::vector<Parameter> parameters, size_t ranks) {
  std::ranges::sort(parameters, std::greater(), &Parameter::bytes);
  std::vector<Shard> shards(std::min(ranks, parameters.size()));
  Shard most;
  for (const Parameter& parameter : parameters) {
    Shard& shard = *std::ranges::min_element(shards, {}, &Shard::state_bytes);
    shard.state_bytes += parameter.state_bytes;
    most.state_bytes = std::max(most.state_bytes, shard.state_bytes);
    most.loop_scratch_bytes =
        std::max(most.loop_scratch_bytes,
                 2 * parameter.bytes + std::exchange(shard.last_bytes, parameter.bytes));
  }
  return most;
}

// Returns the parameters that the rank trains, or none unless it uses DDP and has the optimizer
// state of nearly all of them.
std::vector<Parameter> ReplicatedParameters(const SavingInput& given) {
  const SiteTable& sites = given.evidence.sites();
  std::map<std::string_view, Parameter> by_name;
  std::vector<PeakPart> gradients;
  bool under_ddp = false;
  for (const Allocation& a : given.recorded.chunk().allocations) {
    const SiteTraits& site = given.evidence.traits()[a.site];
    if (a.device != given.series.device) continue;
    if (site.sharded_optimizer) return {};
    under_ddp |= site.ddp_bucket;
    if (a.category == Category::kGradient) gradients.push_back({.tensor = a.tensor});
    if (a.category != Category::kOptimizerState || a.freed) continue;
    Parameter& parameter = by_name[sites[a.tensor].name];
    parameter = {std::max(parameter.bytes, a.bytes), parameter.state_bytes + a.bytes};
  }
  std::set<std::string_view> trained;
  for (const PeakPart& gradient : SplitFlatBuffers(gradients, sites))  // such as DDP's buckets
    trained.insert(sites[gradient.tensor].name);
  trained.erase("");
  const size_t with_state =
      std::ranges::count_if(trained, [&](std::string_view name) { return by_name.contains(name); });
  if (!under_ddp || 10 * with_state < 9 * trained.size()) return {};
  std::vector<Parameter> parameters;
  parameters.reserve(by_name.size());
  for (const auto& [name, parameter] : by_name) parameters.push_back(parameter);
  return parameters;
}

void ShardState(double share_gone, const Shard& shard, uint64_t largest_bytes, WhatIf& changed) {
  const Chunk& step = changed.chunk();
  std::vector<uint32_t> loop_scratch;
  for (uint32_t index = 0; index < step.allocations.size(); ++index) {
    const Allocation& a = step.allocations[index];
    const SiteTraits& site = changed.traits()[a.site];
    const bool scratch = a.category == Category::kTemporary;
    if (a.device != changed.device()) continue;
    if (a.category == Category::kOptimizerState || (scratch && site.foreach_optimizer)) {
      changed.Remove(static_cast<uint64_t>(share_gone * static_cast<double>(a.bytes)),
                     changed.LifeOf(index));
    } else if (scratch && site.fusable_optimizer) {
      loop_scratch.push_back(index);
    }
  }
  if (changed.HighestOf(loop_scratch).bytes >= 2 * largest_bytes) {
    for (const uint32_t index : loop_scratch) changed.Remove(index);
    changed.Add(shard.loop_scratch_bytes, changed.LifeOf(loop_scratch.back()));
  }
}

// Returns how many ranks hold the same optimizer state, or 0 if that is not known. A rank that
// states no placement cannot tell of its group, which is then taken to be the whole job.
uint32_t CountReplicas(const Evidence& evidence, uint32_t rank) {
  const v1::Placement& placement = evidence.PlacementOf(rank);
  if (placement.has_model()) return placement.data_parallel_group().size();
  return evidence.peers().all().size() == 1 ? evidence.attempt().world_size : 0;
}

}  // namespace

std::optional<Saving> ShardOptimizerState(const SavingInput& given) {
  const uint32_t ranks = CountReplicas(given.evidence, given.series.rank);
  const bool is_whole_job = ranks >= given.evidence.attempt().world_size;
  const std::vector<Parameter> parameters = ReplicatedParameters(given);
  uint64_t state_bytes = 0;
  for (const Parameter& parameter : parameters) state_bytes += parameter.state_bytes;
  if (ranks < 2 || state_bytes == 0) return std::nullopt;
  const Shard shard = LargestShard(parameters, ranks);
  const double share_gone =
      1 - static_cast<double>(shard.state_bytes) / static_cast<double>(state_bytes);
  const uint64_t largest_bytes = std::ranges::max(parameters, {}, &Parameter::bytes).bytes;

  const auto is_state = [](const Allocation& a) { return a.category == Category::kOptimizerState; };
  v1::Finding finding = NewSaving("replicated_optimizer_state", given, given.recorded,
                                  given.recorded.Where(is_state));
  finding.set_summary(
      fmt::format("Each of the {} ranks{} holds the whole optimizer state, which is {}. With "
                  "sharding, no rank would hold more than {} of it.",
                  ranks, is_whole_job ? "" : " of a data-parallel group", Bytes(state_bytes),
                  Bytes(shard.state_bytes)));
  finding.set_advice(
      "Shard the optimizer state with torch.distributed.optim.ZeroRedundancyOptimizer. Call its "
      "consolidate_state_dict() on all ranks before you save that state.");
  if (!is_whole_job) {
    *finding.mutable_advice() +=
        " Pass it DDP's process_group, since the other ranks train other parameters.";
  }
  return Saving{finding, [=](WhatIf& step) { ShardState(share_gone, shard, largest_bytes, step); }};
}

}  // namespace rankmem::diagnose
