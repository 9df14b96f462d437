// PeerGroups sorts the ranks of a job into groups that do the same work, so that a rank is compared
// only with ranks that should need as much memory. Ranks are peers if they run the same pipeline
// stages of the same model. docs/parallel.md has the rules.
//
// It is plain data that refers to none of its input. Whoever needs the groups derives them, on any
// thread, in a time that grows as sorting the ranks does.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "rankmem/v1/placement.pb.h"

namespace rankmem {

struct PlacedRank {
  uint32_t rank = 0;
  const v1::Placement* placement = nullptr;  // null if the rank has stated none
};

class PeerGroups {
 public:
  struct Group {
    std::string name{};
    std::vector<uint32_t> ranks{};
    std::vector<uint32_t> stages{};       // empty outside a pipeline
    uint32_t microbatches_in_flight = 0;  // 0 if that is not known
    uint32_t data_parallel_size = 0;      // likewise
  };

  // Precondition: the ranks are in ascending order.
  explicit PeerGroups(std::span<const PlacedRank> ranks);

  // Returns the groups in the order of their stages, and then of their ranks. There is at least
  // one.
  const std::vector<Group>& all() const { return groups_; }
  // Returns the position of the rank's group in all(), or 0 for a rank that was not given.
  size_t IndexOf(uint32_t rank) const;
  const Group& Of(uint32_t rank) const { return groups_[IndexOf(rank)]; }

 private:
  std::vector<Group> groups_;
  absl::flat_hash_map<uint32_t, uint32_t> index_of_rank_;
};

// Reorders `items` so that the first of each group comes first, then the second of each, and so on.
// A list that is cut short then still has every group.
template <typename Item, typename GroupOf>
std::vector<Item> TakeTurns(std::vector<Item> items, GroupOf group_of) {
  absl::flat_hash_map<std::decay_t<std::invoke_result_t<GroupOf, const Item&>>, size_t> turns;
  std::vector<std::pair<size_t, size_t>> order;
  order.reserve(items.size());
  for (size_t i = 0; i < items.size(); ++i) order.emplace_back(turns[group_of(items[i])]++, i);
  std::ranges::sort(order);
  std::vector<Item> result;
  result.reserve(items.size());
  for (const auto& [turn, i] : order) result.push_back(std::move(items[i]));
  return result;
}

// Returns whether the rank has experts, among which a router may divide tokens unevenly.
bool HasExperts(const v1::Placement& placement);

}  // namespace rankmem
