#include <absl/container/flat_hash_map.h>
#include <absl/strings/match.h>
#include <fmt/format.h>

#include <algorithm>
#include <iterator>
#include <map>
#include <vector>

#include "aggregator/model/flat_buffers.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/paging.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

// EventTree builds the answer of `rankmem tree`. It nests a step's operators and allocations under
// the frames of their sites, thread by thread.
//
// A site is a whole stack, so a frame needs no event for its end: a scope that is never closed is
// simply part of every later site. Operators do have ends. Python frames that run inside an
// operator, such as a `__torch_dispatch__`, go below it.
class EventTree {
 public:
  EventTree(const SiteTable& sites, DeviceRange devices, bool torch_frames)
      : sites_(sites), devices_(devices), torch_frames_(torch_frames) {}

  void Add(const Chunk& chunk, int64_t clock_offset_ns) {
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

  // Returns the nodes, each before its children.
  std::vector<v1::TreeNode> Take() {
    std::vector<v1::TreeNode> nodes;
    for (auto& [number, thread] : threads_)
      std::ranges::move(thread.nodes, std::back_inserter(nodes));
    threads_.clear();
    return nodes;
  }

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

  Thread& ThreadOf(uint16_t number, int64_t time_ns) {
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
  std::vector<SiteId> PathOf(SiteId site, SiteId running_operator) const {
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

  void Descend(Thread& thread, SiteId site, int64_t time_ns) const {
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

  v1::TreeNode Describe(SiteId site) const {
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

  void AddAllocation(Thread& thread, const Allocation& allocation, int64_t time_ns) const {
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
    detail.set_tensor(NameOfTensor(sites_, allocation.tensor));
  }

  const SiteTable& sites_;
  DeviceRange devices_;
  bool torch_frames_;
  std::map<uint16_t, Thread> threads_;
};

// Keeps the nodes whose name or file contains `text`, with those above and below them.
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

}  // namespace

absl::StatusOr<v1::GetTreeResponse> GetTree(history::Reader& history,
                                            const v1::GetTreeRequest& request) {
  const Selector selector = SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, selector));
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));

  EventTree tree(sites, selector.device.empty() ? DeviceRange{} : selection.devices,
                 request.torch_frames());
  RANKMEM_ASSIGN_OR_RETURN(const auto chunks, history.ReadChunks(selection.peak.key, sites.size()));
  if (chunks.empty()) return MissingDetailError(selection.peak);
  for (const Chunk& chunk : chunks) tree.Add(chunk, selection.peak.clock_offset_ns);
  std::vector<v1::TreeNode> nodes = tree.Take();
  if (!request.filter().empty()) FilterTree(nodes, request.filter());
  if (request.has_max_depth()) {
    std::erase_if(nodes,
                  [&](const v1::TreeNode& node) { return node.depth() > request.max_depth(); });
  }

  v1::GetTreeResponse response;
  response.set_run(request.run());
  notices::Attach(selection.notices, response);
  *response.mutable_step() = selection.peak.summary;
  MoveInto(std::move(nodes), *response.mutable_nodes());
  return response;
}

}  // namespace rankmem::query
