#include "client/probe/torch/graph_watch.h"

#include <c10/util/intrusive_ptr.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

namespace rankmem::probe {
namespace {

using torch::autograd::Node;

// Which pointer owns a node depends on the version of torch.
using NodeOwner = decltype(torch::autograd::get_current_node());
template <typename Owned>
std::weak_ptr<Owned> WeakFormOf(const std::shared_ptr<Owned>&);
template <typename Owned>
c10::weak_intrusive_ptr<Owned> WeakFormOf(const c10::intrusive_ptr<Owned>&);

// Beyond this many, the nodes of further passes count for the last.
constexpr size_t kMaxPasses = 4096;
// A pass may begin with a scaling or division of the loss, which is gone while the rest is kept.
constexpr int kFirstNodes = 6;

using WeakNode = decltype(WeakFormOf(NodeOwner()));

struct Pass {
  std::vector<WeakNode> first_nodes;
  uint64_t nodes = 0;
};

std::atomic<int> last_task = -1;
std::atomic<int> nodes_to_watch = 0;
std::atomic<uint64_t> uncounted_nodes = 0;  // of the last pass
// Only ever tried, so that a child that was forked while it was held does not hang.
std::mutex passes_mutex;

// These need the mutex.
std::vector<Pass>& Passes() {
  static auto& passes = *new std::vector<Pass>;  // nodes run until the process is gone
  return passes;
}

std::vector<Pass>& LivePasses() {
  const uint64_t nodes = uncounted_nodes.exchange(0);
  if (!Passes().empty()) Passes().back().nodes += nodes;
  std::erase_if(Passes(), [](const Pass& pass) {
    return std::ranges::all_of(pass.first_nodes,
                               [](const WeakNode& node) { return node.expired(); });
  });
  nodes_to_watch = 0;
  return Passes();
}

void WatchCurrentNode(int task) {
  // A node that is older than the pass before is part of both, and tells of neither.
  static uint64_t first_new_sequence = 0;
  static uint64_t next_sequence = 0;
  const std::unique_lock lock(passes_mutex, std::try_to_lock);
  if (!lock) return;
  if (task > last_task) {
    last_task = task;
    first_new_sequence = next_sequence;
    if (LivePasses().size() == kMaxPasses) return;
    Passes().emplace_back();
    nodes_to_watch = kFirstNodes;
  }
  if (nodes_to_watch-- <= 0) return;
  const NodeOwner node = torch::autograd::get_current_node();
  // Only torch's own nodes: the last reference to one that is written in Python takes the GIL.
  if (!dynamic_cast<const torch::autograd::TraceableFunction*>(node.get()) ||
      node->sequence_nr() < first_new_sequence)
    return;
  Passes().back().first_nodes.emplace_back(node);
  next_sequence = std::max(next_sequence, node->sequence_nr() + 1);
}

}  // namespace

void NoteRunningNode() {
  // Tasks are numbered as they begin, so one that goes on after a nested one is no new pass.
  const int task = torch::autograd::get_current_graph_task_id();
  if (task > last_task || nodes_to_watch > 0) WatchCurrentNode(task);
  uncounted_nodes.fetch_add(1, std::memory_order_relaxed);
}

uint64_t CountKeptNodes() {
  const std::unique_lock lock(passes_mutex, std::try_to_lock);
  uint64_t nodes = 0;
  if (lock) {
    for (const Pass& pass : LivePasses()) nodes += pass.nodes;
  }
  return nodes;
}

}  // namespace rankmem::probe
