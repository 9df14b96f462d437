// Grouper keeps a rank's chunks short however many allocations are live. Between two chunks it puts
// old allocations that are alike into groups (see model/groups.h), and it takes a member out again
// as soon as an event refers to it. Grouping changes no result, only the cost.
//
// An AllocationTracker owns the grouper, and passes it the chunk that it is filling.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <cstdint>
#include <optional>
#include <vector>

#include "aggregator/model/groups.h"

namespace rankmem {

class Grouper {
 public:
  // Fewer allocations than this do not begin a group.
  static constexpr size_t kMinMembers = 32;

  // If `id` is a member or has left its group in this chunk, returns the subject under which the
  // chunk's events refer to it. A member leaves its group by this call.
  std::optional<uint32_t> TakeOut(uint64_t id, const Chunk& chunk);
  // Returns the allocation behind a subject that TakeOut has returned.
  Allocation& operator[](uint32_t subject) { return taken_[subject - kFirstAddedSubject]; }
  // Lists in the chunk the allocations that have left their groups. Until then, it is not valid.
  void Complete(Chunk& chunk) const;

  // Call this when a completed chunk has been passed on and has lost its events and its freed
  // allocations. The first `old` of the rest have been live for that whole chunk.
  void BeginChunk(Chunk& chunk, size_t old);
  // Has changes() list all members, for a reader that does not know the earlier changes.
  void ListAfresh();

  bool has_groups() const { return !index_of_group_.empty(); }
  std::optional<uint64_t> newest_member() const {
    return members_.empty() ? std::nullopt : std::optional(members_.rbegin()->first);
  }
  const Members& members() const { return members_; }
  // Returns how the members have changed since the last chunk was passed on.
  const MemberChanges& changes() const { return changes_; }
  // Returns how many more allocations a chunk that has just begun has than it lists.
  size_t unlisted() const { return members_.size() - index_of_group_.size(); }

 private:
  void FormGroups(Chunk& chunk, size_t old);
  uint32_t GroupOf(const Allocation& group) const { return members_.at(group.id).group; }

  Members members_;
  absl::flat_hash_map<uint32_t, uint32_t> index_of_group_;  // in the chunk's allocations
  uint32_t next_group_ = 0;
  size_t fewest_old_ = 0;  // the lowest `old` since groups were last formed

  // The allocations that have left their groups in this chunk, their groups, and their subjects.
  std::vector<Allocation> taken_;
  std::vector<uint32_t> groups_of_taken_;
  absl::flat_hash_map<uint64_t, uint32_t> subjects_;

  MemberChanges changes_;
  size_t cost_to_read_ = 0;  // of the changes since the members were last listed afresh
};

}  // namespace rankmem
