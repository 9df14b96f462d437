// A job that leaks has ever more live allocations, of which a step touches next to none. Old
// allocations that differ only in size and age are therefore put in a group, which a chunk lists as
// one Allocation with their bytes together. Analysis and the history then spend no time on the
// members. docs/architecture.md has an example.
//
// This file has the plain data that says who the members are, and the functions that put them back
// into a chunk. The functions keep no state, so any thread may call them.
#pragma once

#include <absl/container/btree_map.h>

#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "aggregator/model/chunk.h"

namespace rankmem {

// What an allocation in a group does not share with the other members.
struct Member {
  uint64_t bytes = 0;
  uint32_t group = 0;
  // Its `unused_traces` would have been 0 when Chunk::traces had this value.
  uint32_t unused_since = 0;
};

// The members of all groups of a rank, by their ids.
using Members = absl::btree_map<uint64_t, Member>;

// How the members of a rank's groups differ from those in its chunk before.
struct MemberChanges {
  bool afresh = false;                              // None of the earlier members counts any more.
  std::vector<std::pair<uint64_t, Member>> joined;  // in the order of their ids
  std::vector<uint64_t> left;                       // Some of these may have just joined.

  bool empty() const { return !afresh && joined.empty() && left.empty(); }
};

bool HasGroups(const Chunk& chunk);

// Returns one member of `group` as an allocation of its own. `traces` is that of the group's chunk.
Allocation Unpack(const Allocation& group, uint64_t id, const Member& member, uint32_t traces);

// An event can refer to an allocation that has yet to be put among the chunk's carried ones. Its
// subject is then this number plus the allocation's index in the list that is passed to Carry.
inline constexpr uint32_t kFirstAddedSubject = uint32_t{1} << 31U;

// Adds allocations to those that the chunk has carried in, drops the groups that `is_dropped`
// chooses by index, and puts all in the order of their ids. Events keep their meaning.
void Carry(Chunk& chunk, std::span<const Allocation> added, const std::vector<bool>& is_dropped);

// Replaces the chunk's groups by their members. Returns false if the members do not add up to the
// groups.
bool Ungroup(Chunk& chunk, const Members& members);

}  // namespace rankmem
