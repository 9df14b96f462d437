#include "aggregator/model/groups.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <numeric>

namespace rankmem {

bool HasGroups(const Chunk& chunk) {
  return std::ranges::any_of(std::span(chunk.allocations).first(chunk.carried),
                             &Allocation::is_group);
}

Allocation Unpack(const Allocation& group, uint64_t id, const Member& member, uint32_t traces) {
  Allocation allocation = group;
  allocation.id = id;
  allocation.bytes = member.bytes;
  allocation.members = 0;
  if (!group.used_later)
    allocation.unused_traces = std::min<uint32_t>(traces - member.unused_since, kMaxUnusedTraces);
  return allocation;
}

void Carry(Chunk& chunk, std::span<const Allocation> added, const std::vector<bool>& is_dropped) {
  // The carried allocations are numbered from 0, and the added ones after them.
  const uint32_t carried = chunk.carried;
  const auto at = [&](uint32_t number) -> const Allocation& {
    return number < carried ? chunk.allocations[number] : added[number - carried];
  };
  std::vector<uint32_t> order(carried + added.size());
  std::iota(order.begin(), order.end(), 0);
  std::erase_if(order, [&](uint32_t number) { return number < carried && is_dropped[number]; });
  std::ranges::stable_sort(order, {}, [&](uint32_t number) { return at(number).id; });

  std::vector<Allocation> allocations;
  allocations.reserve(order.size() + chunk.allocations.size() - carried);
  std::vector<uint32_t> index_of(carried + added.size());
  for (const uint32_t number : order) {
    index_of[number] = allocations.size();
    allocations.push_back(at(number));
  }
  allocations.insert(allocations.end(), chunk.allocations.begin() + carried,
                     chunk.allocations.end());
  chunk.allocations = std::move(allocations);
  chunk.carried = order.size();

  for (Event& event : chunk.events) {
    if (event.is_about_site()) continue;
    if (event.subject >= kFirstAddedSubject) {
      event.subject = index_of[event.subject - kFirstAddedSubject + carried];
    } else if (event.subject < carried) {
      event.subject = index_of[event.subject];
    } else {
      event.subject += chunk.carried - carried;
    }
  }
}

bool Ungroup(Chunk& chunk, const Members& members) {
  // Each member is taken out of a copy of its group, of which nothing must be left in the end.
  absl::flat_hash_map<uint32_t, Allocation> rests;
  std::vector<bool> is_group(chunk.carried);
  for (uint32_t index = 0; index < chunk.carried; ++index) {
    const Allocation& group = chunk.allocations[index];
    if (!group.is_group()) continue;
    const auto oldest = members.find(group.id);
    if (oldest == members.end() || !rests.emplace(oldest->second.group, group).second) return false;
    is_group[index] = true;
  }
  std::vector<Allocation> unpacked;
  unpacked.reserve(members.size());
  for (const auto& [id, member] : members) {
    const auto rest = rests.find(member.group);
    if (rest == rests.end()) return false;
    unpacked.push_back(Unpack(rest->second, id, member, chunk.traces));
    rest->second.bytes -= member.bytes;
    --rest->second.members;
  }
  const auto is_used_up = [](const auto& rest) {
    return rest.second.bytes == 0 && rest.second.members == 0;
  };
  if (!std::ranges::all_of(rests, is_used_up)) return false;
  if (!unpacked.empty()) Carry(chunk, unpacked, is_group);
  return true;
}

}  // namespace rankmem
