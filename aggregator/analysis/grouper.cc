#include "aggregator/analysis/grouper.h"

#include <algorithm>
#include <span>
#include <tuple>

namespace rankmem {
namespace {

// Returns all that the members of a group have in common.
auto KindOf(const Allocation& a) {
  return std::tuple(a.site, a.tensor, a.shape, a.op, a.role, a.given, a.device, a.category,
                    a.proven, a.from_gradient, a.used_later, a.used_later ? a.unused_traces : 0);
}

}  // namespace

std::optional<uint32_t> Grouper::TakeOut(uint64_t id, const Chunk& chunk) {
  if (!has_groups()) return std::nullopt;
  if (const auto known = subjects_.find(id); known != subjects_.end()) return known->second;
  const auto found = members_.find(id);
  if (found == members_.end()) return std::nullopt;
  const Member& member = found->second;
  const uint32_t subject = subjects_[id] = kFirstAddedSubject + taken_.size();
  const Allocation& group = chunk.allocations[index_of_group_.at(member.group)];
  taken_.push_back(Unpack(group, id, member, chunk.traces));
  groups_of_taken_.push_back(member.group);
  changes_.left.push_back(id);
  members_.erase(found);
  return subject;
}

void Grouper::Complete(Chunk& chunk) const {
  if (taken_.empty()) return;
  for (size_t i = 0; i < taken_.size(); ++i) {
    Allocation& group = chunk.allocations[index_of_group_.at(groups_of_taken_[i])];
    group.bytes -= taken_[i].bytes;
    --group.members;
  }
  std::vector<bool> is_empty(chunk.carried);
  for (const auto& [number, index] : index_of_group_) {
    Allocation& group = chunk.allocations[index];
    is_empty[index] = group.members == 0;
    if (is_empty[index]) continue;
    auto oldest = members_.lower_bound(group.id);
    while (oldest->second.group != number) ++oldest;
    group.id = oldest->first;
  }
  Carry(chunk, taken_, is_empty);
}

void Grouper::BeginChunk(Chunk& chunk, size_t old) {
  // Reading one more list of changes takes about as long as reading this many members.
  constexpr size_t kCostOfAList = 32;
  constexpr size_t kTolerableCost = 16'384;
  // Looking for groups only after such growth takes a constant time for each new allocation.
  const size_t enough_old = fewest_old_ + fewest_old_ / 4 + 4 * kMinMembers;

  if (changes_.afresh) cost_to_read_ = 0;
  if (!changes_.empty())
    cost_to_read_ += kCostOfAList + changes_.joined.size() + changes_.left.size();
  changes_ = {};
  taken_ = {};
  groups_of_taken_ = {};
  subjects_ = {};
  const bool had_members = !members_.empty();
  fewest_old_ = std::min(fewest_old_, old);
  if (old >= enough_old) FormGroups(chunk, old);

  index_of_group_.clear();
  if (members_.empty()) return;
  for (uint32_t index = 0; index < chunk.allocations.size(); ++index) {
    const Allocation& allocation = chunk.allocations[index];
    if (allocation.is_group()) index_of_group_[GroupOf(allocation)] = index;
  }
  if (!had_members || cost_to_read_ > 2 * members_.size() + kTolerableCost) ListAfresh();
}

void Grouper::ListAfresh() {
  changes_ = {
      .afresh = !members_.empty(), .joined = {members_.begin(), members_.end()}, .left = {}};
}

void Grouper::FormGroups(Chunk& chunk, size_t old) {
  struct Alike {
    size_t count = 0;
    Allocation* group = nullptr;
    uint32_t number = 0;
  };
  std::vector<Allocation>& all = chunk.allocations;
  absl::flat_hash_map<decltype(KindOf({})), Alike> kinds;
  for (Allocation& allocation : std::span(all).first(old)) {
    Alike& alike = kinds[KindOf(allocation)];
    ++alike.count;
    if (allocation.is_group() && !alike.group) alike = {0, &allocation, GroupOf(allocation)};
  }
  for (Allocation& allocation : std::span(all).first(old)) {
    Alike& alike = kinds[KindOf(allocation)];
    if (allocation.is_group() || (!alike.group && alike.count < kMinMembers)) continue;
    if (alike.group) {
      alike.group->id = std::min(alike.group->id, allocation.id);
      alike.group->bytes += allocation.bytes;
      allocation.freed = true;  // so that it is erased below
    } else {
      alike = {0, &allocation, next_group_++};
    }
    ++alike.group->members;
    const Member member{allocation.bytes, alike.number, chunk.traces - allocation.unused_traces};
    members_.insert(members_.end(), changes_.joined.emplace_back(allocation.id, member));
  }
  fewest_old_ = old - std::erase_if(all, [](const Allocation& a) { return a.freed; });
  std::ranges::sort(std::span(all).first(fewest_old_), {}, &Allocation::id);
}

}  // namespace rankmem
