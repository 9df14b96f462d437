// EventTree builds the answer of `rankmem tree`. It nests a step's operators and allocations under
// the frames of their sites, thread by thread.
//
// A site is a whole stack, so a frame needs no event for its end: a scope that is never closed is
// simply part of every later site. Operators do have ends. Python frames that run inside an
// operator, such as a `__torch_dispatch__`, go below it.
//
// GetTree makes one tree for each request, and uses it on the request's thread.
#pragma once

#include <map>
#include <vector>

#include "aggregator/model/chunk.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::query {

class EventTree {
 public:
  EventTree(const SiteTable& sites, DeviceRange devices, bool torch_frames)
      : sites_(sites), devices_(devices), torch_frames_(torch_frames) {}

  void Add(const Chunk& chunk, int64_t clock_offset_ns);

  // Returns the nodes, each before its children.
  std::vector<v1::TreeNode> Take();

 private:
  struct Level {
    SiteId site = 0;
    size_t node = 0;
  };

  struct Thread {
    std::vector<v1::TreeNode> nodes;
    std::vector<Level> open;        // the path to the latest node
    std::vector<size_t> operators;  // the positions in `open` of those that have not ended
  };

  Thread& ThreadOf(uint16_t number, int64_t time_ns);
  std::vector<SiteId> PathOf(SiteId site, SiteId running_operator) const;
  void Descend(Thread& thread, SiteId site, int64_t time_ns) const;
  v1::TreeNode Describe(SiteId site) const;
  void AddAllocation(Thread& thread, const Allocation& allocation, int64_t time_ns) const;

  const SiteTable& sites_;
  DeviceRange devices_;
  bool torch_frames_;
  std::map<uint16_t, Thread> threads_;
};

// Keeps the nodes whose name or file contains `text`, with those above and below them.
void FilterTree(std::vector<v1::TreeNode>& nodes, const std::string& text);

}  // namespace rankmem::query
