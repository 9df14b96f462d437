#include "aggregator/model/peer_groups.h"

#include <absl/container/flat_hash_set.h>
#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>

namespace rankmem {
namespace {

// These are the usual names of a mesh's dimensions, and the descriptions of Megatron's groups.
constexpr auto kPipelineGroupNames = std::to_array<std::string_view>(
    {"pp", "pipe", "pipeline", "pipeline_parallel", "pipeline_model_parallel_group"});
constexpr auto kDataParallelGroupNames =
    std::to_array<std::string_view>({"dp", "data_parallel", "data_parallel_group", "batch"});
constexpr auto kExpertGroupNames = std::to_array<std::string_view>(
    {"ep", "expert", "expert_parallel", "expert_model_parallel_group"});

constexpr size_t kMaxStagesInAName = 4;
// Shards whose sizes are within this factor are of one model.
constexpr double kUnevenShards = 1.1;

using Stages = std::vector<uint32_t>;
using StageOfRank = absl::flat_hash_map<uint32_t, uint32_t>;

const v1::ProcessGroup* GroupNamed(const v1::Placement& placement,
                                   std::span<const std::string_view> names) {
  for (const v1::ProcessGroup& group : placement.groups()) {
    if (std::ranges::count(names, absl::AsciiStrToLower(group.name())) > 0) return &group;
  }
  return nullptr;
}

// Numbers the ranks along each chain of previous ranks. In a loop, the lowest rank comes first.
StageOfRank StagesAlongChains(std::span<const PlacedRank> ranks) {
  absl::flat_hash_map<uint32_t, uint32_t> previous;
  for (const auto& [rank, placement] : ranks) {
    if (placement && placement->has_previous_rank() && placement->previous_rank() != rank)
      previous[rank] = placement->previous_rank();
  }
  StageOfRank stages;
  for (const PlacedRank& start : ranks) {
    while (previous.contains(start.rank) && !stages.contains(start.rank)) {
      std::vector<uint32_t> path;
      absl::flat_hash_set<uint32_t> visited;
      uint32_t rank = start.rank;
      for (; previous.contains(rank) && !stages.contains(rank) && visited.insert(rank).second;
           rank = previous[rank])
        path.push_back(rank);
      if (visited.contains(rank)) {
        const uint32_t first = *std::min_element(std::ranges::find(path, rank), path.end());
        previous.erase(first);
        stages[first] = 0;
        continue;
      }
      for (uint32_t stage = stages[rank]; !path.empty(); path.pop_back())
        stages[path.back()] = ++stage;
    }
  }
  return stages;
}

// A first stage is known by the rank that follows it. If that rank has not reported, or is a copy
// that `rankmem replay` has made, the stage is known by sending as many microbatches as another.
void AddUnfollowedFirstStages(std::span<const PlacedRank> ranks, StageOfRank& stages) {
  absl::flat_hash_set<std::pair<uint64_t, uint32_t>> first_stages;
  const auto key_of = [](const v1::Placement& placement) {
    return std::pair(placement.model().names(), placement.microbatches_in_flight());
  };
  for (const auto& [rank, placement] : ranks) {
    const auto stage = stages.find(rank);
    if (stage != stages.end() && stage->second == 0 && placement &&
        placement->microbatches_in_flight() > 0)
      first_stages.insert(key_of(*placement));
  }
  for (const auto& [rank, placement] : ranks) {
    if (placement && first_stages.contains(key_of(*placement))) stages.try_emplace(rank, 0);
  }
}

Stages StagesOf(const PlacedRank& rank, const StageOfRank& along_chains) {
  if (rank.placement) {
    const auto& stated = rank.placement->stages();
    if (!stated.empty()) return {stated.begin(), stated.end()};
    if (const v1::ProcessGroup* group = GroupNamed(*rank.placement, kPipelineGroupNames))
      return {group->position()};
  }
  const auto found = along_chains.find(rank.rank);
  return found == along_chains.end() ? Stages() : Stages{found->second};
}

// Work is what the ranks of one group have in common.
struct Work {
  Stages stages;
  bool is_stated = false;
  uint64_t names = 0;
  uint64_t shapes = 0;

  auto operator<=>(const Work&) const = default;
};

struct Workers {
  std::vector<const PlacedRank*> ranks;
  uint64_t elements = 0;
};

using WorkersByWork = std::map<Work, Workers>;

WorkersByWork SortByWork(std::span<const PlacedRank> ranks) {
  StageOfRank along_chains = StagesAlongChains(ranks);
  AddUnfollowedFirstStages(ranks, along_chains);
  // Replicas are peers whatever else one of them has, so the first one's model stands for all.
  absl::flat_hash_map<std::pair<uint32_t, uint32_t>, const v1::ModelDigest*> model_of_replicas;
  WorkersByWork by_work;
  for (const PlacedRank& rank : ranks) {
    const v1::Placement& placement =
        rank.placement ? *rank.placement : v1::Placement::default_instance();
    const v1::ModelDigest* model = &placement.model();
    if (const v1::ProcessGroup& replicas = placement.data_parallel_group(); replicas.size() > 1) {
      model = model_of_replicas.try_emplace({replicas.first_rank(), replicas.size()}, model)
                  .first->second;
    }
    Workers& workers = by_work[{StagesOf(rank, along_chains), rank.placement != nullptr,
                                model->names(), model->shapes()}];
    workers.ranks.push_back(&rank);
    workers.elements = model->elements();
  }
  return by_work;
}

// Weights with equal names and different shapes are either two models or uneven shards of one. They
// count as two only if their sizes are far apart, and each has several ranks. A rank that has not
// stated its placement joins the others of its stage if those are all alike.
WorkersByWork JoinAlike(const WorkersByWork& by_work) {
  struct Variants {
    uint64_t least_elements = UINT64_MAX;
    uint64_t most_elements = 0;
    bool has_lone_rank = false;
  };
  std::map<std::pair<Stages, uint64_t>, Variants> by_names;
  for (const auto& [work, workers] : by_work) {
    Variants& variants = by_names[{work.stages, work.names}];
    variants.least_elements = std::min(variants.least_elements, workers.elements);
    variants.most_elements = std::max(variants.most_elements, workers.elements);
    variants.has_lone_rank |= workers.ranks.size() == 1;
  }
  WorkersByWork joined;
  const auto add = [&](const Work& work, const Workers& workers) {
    std::vector<const PlacedRank*>& ranks = joined[work].ranks;
    ranks.insert(ranks.end(), workers.ranks.begin(), workers.ranks.end());
  };
  for (const auto& [work, workers] : by_work) {
    if (!work.is_stated) continue;
    const Variants& variants = by_names.at({work.stages, work.names});
    const bool is_one_model =
        variants.has_lone_rank || static_cast<double>(variants.most_elements) <=
                                      kUnevenShards * static_cast<double>(variants.least_elements);
    add({work.stages, true, work.names, is_one_model ? 0 : work.shapes}, workers);
  }
  for (const auto& [work, workers] : by_work) {
    if (work.is_stated) continue;
    const auto is_alike = [&](auto other) {
      return other != joined.end() && other->first.stages == work.stages;
    };
    const auto first = joined.upper_bound(work);
    add(is_alike(first) && !is_alike(std::next(first)) ? first->first : work, workers);
  }
  return joined;
}

std::string NameOfWork(const Work& work, bool shares_stages, bool is_whole_job) {
  const std::span stages =
      std::span(work.stages).first(std::min(work.stages.size(), kMaxStagesInAName));
  std::string model = work.is_stated ? "untrained" : "unknown";
  if (work.names != 0) model = fmt::format("model-{:08x}", (work.names ^ work.shapes) >> 32U);
  if (stages.empty()) return is_whole_job ? "all" : model;
  return fmt::format("stage{}{}{}", fmt::join(stages, "+"),
                     stages.size() < work.stages.size() ? "+more" : "",
                     shares_stages ? "/" + model : "");
}

uint32_t DataParallelSizeOf(const v1::Placement& placement) {
  if (placement.has_data_parallel_group()) return placement.data_parallel_group().size();
  const v1::ProcessGroup* group = GroupNamed(placement, kDataParallelGroupNames);
  return group ? group->size() : 0;
}

PeerGroups::Group DescribeWorkers(const Stages& stages, const Workers& workers) {
  PeerGroups::Group group{.stages = stages};
  for (const PlacedRank* rank : workers.ranks) {
    group.ranks.push_back(rank->rank);
    if (!rank->placement) continue;
    group.data_parallel_size =
        std::max(group.data_parallel_size, DataParallelSizeOf(*rank->placement));
    if (stages.empty()) continue;
    group.microbatches_in_flight =
        std::max(group.microbatches_in_flight, rank->placement->microbatches_in_flight());
  }
  std::ranges::sort(group.ranks);
  return group;
}

}  // namespace

PeerGroups::PeerGroups(std::span<const PlacedRank> ranks) {
  const WorkersByWork by_work = JoinAlike(SortByWork(ranks));
  std::map<Stages, size_t> groups_with_stages;
  for (const auto& [work, workers] : by_work) ++groups_with_stages[work.stages];
  absl::flat_hash_map<std::string, uint32_t> times_named;
  for (const auto& [work, workers] : by_work) {
    Group& group = groups_.emplace_back(DescribeWorkers(work.stages, workers));
    group.name = NameOfWork(work, groups_with_stages[work.stages] > 1, by_work.size() == 1);
    // Names are labels of metrics, and two equal series would fail a whole scrape.
    if (const uint32_t times = ++times_named[group.name]; times > 1)
      group.name += fmt::format("#{}", times);
  }
  if (groups_.empty()) groups_.push_back({.name = "all"});
  std::ranges::sort(groups_, {},
                    [](const Group& group) { return std::tie(group.stages, group.ranks); });
  for (uint32_t index = 0; index < groups_.size(); ++index) {
    for (const uint32_t rank : groups_[index].ranks) index_of_rank_[rank] = index;
  }
}

size_t PeerGroups::IndexOf(uint32_t rank) const {
  const auto found = index_of_rank_.find(rank);
  return found == index_of_rank_.end() ? 0 : found->second;
}

bool HasExperts(const v1::Placement& placement) {
  return placement.model().has_experts() || placement.uneven_all_to_all() ||
         GroupNamed(placement, kExpertGroupNames) != nullptr;
}

}  // namespace rankmem
