#include "client/probe/torch/backward_pass.h"

#include <torch/csrc/autograd/engine.h>
#include <torch/csrc/autograd/functions/accumulate_grad.h>
#include <torch/csrc/autograd/graph_task.h>

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "client/probe/torch/autograd_node.h"
#include "client/probe/torch/graph_watch.h"
#include "client/probe/torch/tensor_memory.h"

namespace rankmem::probe {
namespace {

using torch::autograd::AccumulateGrad;
using torch::autograd::Node;

// Returns the leaf in whose `.grad` this node stores, or null for another kind of node.
const c10::TensorImpl* LeafOf(const Node* node) {
  if (!node || node->sequence_nr() != std::numeric_limits<uint64_t>::max()) return nullptr;
  const auto* accumulator = dynamic_cast<const AccumulateGrad*>(node);
  return accumulator ? accumulator->variable.unsafeGetTensorImpl() : nullptr;
}

// This is one thread's view of a pass. The callback that ends the pass owns it, so it also goes
// when the pass fails.
class FollowedPass {
 public:
  FollowedPass(const Node& first_seen, bool nested) : nested_(nested) {
    // Another device's leaves are left to the thread that writes their `.grad`.
    const c10::Device device =
        first_seen.num_inputs() > 0 ? first_seen.input_metadata(0).device() : c10::kCPU;
    const auto add_leaves_of = [&](const Node& node) {
      for (const torch::autograd::Edge& edge : node.next_edges()) {
        const c10::TensorImpl* leaf = LeafOf(edge.function.get());
        if (leaf && leaf->device() == device)
          ahead_.push_back({node.sequence_nr(), leaf, edge.function});
      }
    };
    add_leaves_of(first_seen);  // which may be the root, and is then not among the rest
    for (const Node* node : *torch::autograd::get_current_graph_task_nodes_in_graph())
      add_leaves_of(*node);
    // The graph's nodes come in the order of their addresses, which differs from step to step. No
    // event may take its place from that order, or equal steps would not have equal events.
    std::ranges::stable_sort(ahead_, {}, &Leaf::source_sequence);
    remaining_ = ahead_.size();
  }

  // `node` is null after the last one. Returns false if it has yet to store a gradient.
  bool Reach(const Node* node, Tracker& tracker) {
    while (remaining_ > 0 &&
           (!node || ahead_[remaining_ - 1].source_sequence > node->sequence_nr()))
      NoteGradientOf(*ahead_[--remaining_].tensor, tracker);
    // The hooks of FSDP and DeepSpeed take a gradient away again before the next node.
    const c10::TensorImpl* leaf = LeafOf(node);
    return leaf == nullptr || NoteGradientOf(*leaf, tracker);
  }

  void End() const {
    const auto& nodes = *torch::autograd::get_current_graph_task_nodes_in_graph();
    WithTracker([&](Tracker& tracker, ThreadScopes&) {
      for (const Leaf& leaf : ahead_) NoteGradientOf(*leaf.tensor, tracker);
      // This adds only the leaves of other devices, and those that are roots.
      for (const Node* node : nodes) {
        if (const c10::TensorImpl* leaf = LeafOf(node)) NoteGradientOf(*leaf, tracker);
      }
    });
    if (!nested_) WatchGraph(torch::autograd::get_current_graph_task_id(), nodes);
  }

 private:
  struct Leaf {
    uint64_t source_sequence = 0;  // of a node that gives it a gradient
    const c10::TensorImpl* tensor = nullptr;
    NodeOwner accumulator;  // keeps it alive, should the pass fail on another thread
  };

  // Returns whether the leaf has one.
  bool NoteGradientOf(const c10::TensorImpl& leaf, Tracker& tracker) const {
    if (!leaf.autograd_meta() || !leaf.autograd_meta()->grad().defined()) return false;
    const c10::TensorImpl& gradient = *leaf.autograd_meta()->grad().unsafeGetTensorImpl();
    const bool in_flat_buffer = IsPartOfStorage(leaf) || IsPartOfStorage(gradient);
    const auto storages = StoragesOf(leaf);
    const void* address = storages.empty() ? nullptr : AddressOf(*storages[0]);
    for (c10::StorageImpl* storage : StoragesOf(gradient))
      tracker.NoteGradient(address, AddressOf(*storage), nested_, in_flat_buffer);
    if (tracker.tracing()) StateShape(tracker, gradient, ShapeSource::kOwner);
    return true;
  }

  bool nested_;              // within a node of another pass
  std::vector<Leaf> ahead_;  // the next is the last that remains
  size_t remaining_ = 0;
};

struct OpenPass {
  int id = 0;
  std::weak_ptr<FollowedPass> pass;
};

}  // namespace

[[gnu::noinline]] bool FollowCurrentPass(Tracker& tracker) {
  thread_local std::vector<OpenPass> open;
  const int id = torch::autograd::get_current_graph_task_id();
  const NodeOwner node = torch::autograd::get_current_node();
  if (const auto known = std::ranges::find(open, id, &OpenPass::id); known != open.end()) {
    const auto pass = known->pass.lock();
    return !pass || pass->Reach(node.get(), tracker);
  }
  if (!node) return true;
  std::erase_if(open, [](const OpenPass& other) { return other.pass.expired(); });
  auto pass = std::make_shared<FollowedPass>(*node, /*nested=*/!open.empty());
  open.push_back({id, pass});
  tracker.NotePass();
  const bool followed = pass->Reach(node.get(), tracker);
  torch::autograd::Engine::get_default_engine().queue_callback(
      [pass = std::move(pass)]() mutable { std::exchange(pass, nullptr)->End(); });
  return followed;
}

}  // namespace rankmem::probe
