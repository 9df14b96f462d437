#include "client/probe/torch/graph_watch.h"

#include <c10/util/intrusive_ptr.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <vector>

#include "client/sync/mutex.h"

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
// Nobody waits for this mutex, so a child that was forked while it was held does not hang.
sync::Mutex passes_mutex;
// A node that is older than the previous pass belongs to both passes, and so says nothing of
// whether either is kept.
uint64_t first_new_sequence RANKMEM_GUARDED_BY(passes_mutex) = 0;
uint64_t next_sequence RANKMEM_GUARDED_BY(passes_mutex) = 0;

std::vector<Pass>& Passes() RANKMEM_REQUIRES(passes_mutex) {
  static auto& passes = *new std::vector<Pass>;  // nodes run until the process is gone
  return passes;
}

std::vector<Pass>& LivePasses() RANKMEM_REQUIRES(passes_mutex) {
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
  if (!passes_mutex.try_lock()) return;
  const sync::ScopedLock lock(std::adopt_lock, passes_mutex);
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
  if (!passes_mutex.try_lock()) return 0;
  const sync::ScopedLock lock(std::adopt_lock, passes_mutex);
  uint64_t nodes = 0;
  for (const Pass& pass : LivePasses()) nodes += pass.nodes;
  return nodes;
}

}  // namespace rankmem::probe
