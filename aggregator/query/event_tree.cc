#include "aggregator/query/event_tree.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>

namespace rankmem::query {

void EventTree::Add(const Chunk& chunk, int64_t clock_offset_ns) {
  absl::flat_hash_map<uint32_t, std::pair<Thread*, size_t>> nodes_by_allocation;
  for (const Event& event : chunk.events) {
    const int64_t time_ns = event.time_ns + clock_offset_ns;
    if (event.kind == v1::EVENT_KIND_BEGIN_OPERATOR) {
      Thread& thread = ThreadOf(event.thread, time_ns);
      Descend(thread, event.subject, time_ns);
      thread.operators.push_back(thread.open.size() - 1);
    } else if (event.kind == v1::EVENT_KIND_END_OPERATOR) {
      Thread& thread = ThreadOf(event.thread, time_ns);
      if (thread.operators.empty()) continue;  // it began in the step before
      thread.open.resize(std::max<size_t>(thread.operators.back(), 1));
      thread.operators.pop_back();
    } else if (event.kind == v1::EVENT_KIND_ALLOCATE) {
      const Allocation& allocation = chunk.allocations[event.subject];
      if (!devices_.contains(allocation.device)) continue;
      Thread& thread = ThreadOf(event.thread, time_ns);
      AddAllocation(thread, allocation, time_ns);
      nodes_by_allocation[event.subject] = {&thread, thread.nodes.size() - 1};
    } else if (const auto born = nodes_by_allocation.find(event.subject);
               event.frees() && born != nodes_by_allocation.end()) {
      v1::TreeNode& node = born->second.first->nodes[born->second.second];
      node.mutable_allocation()->set_lifetime_ns(time_ns - node.time_ns());
    }
  }
}

EventTree::Thread& EventTree::ThreadOf(uint16_t number, int64_t time_ns) {
  const auto [entry, is_new] = threads_.try_emplace(number);
  Thread& thread = entry->second;
  if (is_new) {
    v1::TreeNode& root = thread.nodes.emplace_back();
    root.set_kind(v1::FRAME_KIND_THREAD);
    root.set_name(fmt::format("thread {}", number));
    root.set_time_ns(time_ns);
    thread.open.emplace_back();
  }
  return thread;
}

// Returns the frames of `site` to show, outermost first, without those that lead to the running
// operator.
std::vector<SiteId> EventTree::PathOf(SiteId site, SiteId running_operator) const {
  std::vector<SiteId> path;
  for (; site != 0; site = sites_[site].parent) {
    while (running_operator > site) running_operator = sites_[running_operator].parent;
    if (running_operator == site) break;
    const Frame& frame = sites_[site];
    if (torch_frames_ || PathInPackage(frame.file, "torch").empty()) path.push_back(site);
    if (frame.kind == v1::FRAME_KIND_BACKWARD) break;  // the frames above are the forward pass's
  }
  std::ranges::reverse(path);
  return path;
}

void EventTree::Descend(Thread& thread, SiteId site, int64_t time_ns) const {
  const size_t base = thread.operators.empty() ? 0 : thread.operators.back();
  size_t depth = base + 1;
  for (const SiteId frame : PathOf(site, thread.open[base].site)) {
    if (depth == thread.open.size() || thread.open[depth].site != frame) {
      thread.open.resize(depth);
      thread.open.push_back({frame, thread.nodes.size()});
      v1::TreeNode& node = thread.nodes.emplace_back(Describe(frame));
      node.set_depth(depth);
      node.set_time_ns(time_ns);
    }
    ++depth;
  }
  thread.open.resize(depth);
}

v1::TreeNode EventTree::Describe(SiteId site) const {
  const Frame& frame = sites_[site];
  const Frame place = frame.kind == v1::FRAME_KIND_BACKWARD ? Locate(sites_, site).frame : frame;
  v1::TreeNode node;
  node.set_kind(frame.kind);
  node.set_name(
      std::string(frame.kind == v1::FRAME_KIND_RECOMPUTATION ? "recomputation" : frame.name));
  node.set_file(std::string(place.file));
  node.set_line(place.line);
  return node;
}

void EventTree::AddAllocation(Thread& thread, const Allocation& allocation, int64_t time_ns) const {
  Descend(thread, allocation.site, time_ns);
  for (const Level& level : thread.open) {
    v1::TreeNode& above = thread.nodes[level.node];
    above.set_allocated_bytes(above.allocated_bytes() + allocation.bytes);
  }
  v1::TreeNode& node = thread.nodes.emplace_back();
  node.set_depth(thread.open.size());
  node.set_time_ns(time_ns);
  node.set_allocated_bytes(allocation.bytes);
  v1::TreeAllocation& detail = *node.mutable_allocation();
  detail.set_device(DeviceName(allocation.device));
  detail.set_category(std::string(NameOf(allocation.category)));
  detail.set_tensor(std::string(sites_[allocation.tensor].name));
}

std::vector<v1::TreeNode> EventTree::Take() {
  std::vector<v1::TreeNode> nodes;
  for (auto& [number, thread] : threads_)
    std::ranges::move(thread.nodes, std::back_inserter(nodes));
  threads_.clear();
  return nodes;
}

void FilterTree(std::vector<v1::TreeNode>& nodes, const std::string& text) {
  std::vector<bool> keep(nodes.size());
  std::vector<size_t> path;
  uint32_t match_depth = UINT32_MAX;  // of the outermost match on the path
  for (size_t i = 0; i < nodes.size(); ++i) {
    const v1::TreeNode& node = nodes[i];
    path.resize(node.depth());
    path.push_back(i);
    keep[i] = node.depth() > match_depth;
    if (keep[i]) continue;
    const bool matches =
        absl::StrContains(node.name(), text) || absl::StrContains(node.file(), text);
    match_depth = matches ? node.depth() : UINT32_MAX;
    if (!matches) continue;
    for (const size_t above : path) keep[above] = true;
  }
  std::vector<v1::TreeNode> kept;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (keep[i]) kept.push_back(std::move(nodes[i]));
  }
  nodes = std::move(kept);
}

}  // namespace rankmem::query
