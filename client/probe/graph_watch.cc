#include "client/probe/graph_watch.h"

#include <c10/util/intrusive_ptr.h>
#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/graph_task.h>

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

struct Pass {
  decltype(WeakFormOf(NodeOwner())) node;
  uint64_t nodes = 0;
};

std::atomic<int> watched_task = -1;
std::atomic<uint64_t> uncounted_nodes = 0;  // of the last pass
// Only ever tried, so that a child that was forked while it was held does not hang.
std::mutex passes_mutex;

// Precondition: the mutex is held.
std::vector<Pass>& LivePasses() {
  static auto& passes = *new std::vector<Pass>;  // nodes run until the process is gone
  const uint64_t nodes = uncounted_nodes.exchange(0);
  if (!passes.empty()) passes.back().nodes += nodes;
  std::erase_if(passes, [](const Pass& pass) { return pass.node.expired(); });
  return passes;
}

void WatchCurrentNode(int task) {
  const NodeOwner node = torch::autograd::get_current_node();
  // Only torch's own nodes: the last reference to one that is written in Python takes the GIL.
  if (!dynamic_cast<const torch::autograd::TraceableFunction*>(node.get())) return;
  const std::unique_lock lock(passes_mutex, std::try_to_lock);
  if (!lock) return;
  watched_task = task;
  std::vector<Pass>& passes = LivePasses();
  if (passes.size() < kMaxPasses) passes.push_back({decltype(Pass::node)(node)});
}

}  // namespace

void NoteRunningNode() {
  // Tasks are numbered as they begin, so one that is resumed after a nested one is not watched
  // twice.
  if (const int task = torch::autograd::get_current_graph_task_id(); task > watched_task)
    WatchCurrentNode(task);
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
