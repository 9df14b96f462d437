#include "client/probe/torch/held_memory.h"

#include <torch/csrc/autograd/function.h>

#include "client/probe/core/session.h"
#include "client/probe/torch/tensor_memory.h"

namespace rankmem::probe {

HeldMemory MemoryHeldBy(const c10::TensorImpl& tensor, bool states_shape) {
  const auto storages = StoragesOf(tensor);
  if (storages.empty()) return {};
  const void* address = AddressOf(*storages[0]);
  const uint64_t bytes = storages[0]->nbytes();
  const uint64_t viewed_bytes = IsPartOfStorage(tensor) ? BytesOf(tensor) : bytes;
  return AskTracker([&](Tracker& tracker, ThreadScopes&) -> HeldMemory {
    Recorder& recorder = tracker.recorder();
    const std::optional<Origin> origin = recorder.OriginOf({address, bytes});
    if (!origin) return {};
    if (states_shape) StateShape(tracker, tensor, ShapeSource::kUse);
    return {address, origin->site, recorder.RoleOf(address).first,
            bytes,   viewed_bytes, recorder.census_trigger().PiledBytesAt(origin->site)};
  });
}

const c10::TensorImpl* GradientOf(const c10::TensorImpl& tensor) {
  const c10::AutogradMetaInterface* meta = tensor.autograd_meta();
  return meta && meta->grad().defined() ? meta->grad().unsafeGetTensorImpl() : nullptr;
}

uint64_t GraphCounter::CountNewNodes(const c10::TensorImpl& tensor) {
  const auto* meta = dynamic_cast<const torch::autograd::AutogradMeta*>(tensor.autograd_meta());
  if (!meta) return 0;
  const auto root = meta->grad_fn_;  // keeps the graph alive, whatever other threads do meanwhile
  const size_t before = seen_.size();
  const auto visit = [&](const void* node) {
    if (node && seen_.size() < kMaxNodes && seen_.Add(node)) pending_.push_back(node);
  };
  for (visit(root.get()); !pending_.empty();) {
    const auto* node = static_cast<const torch::autograd::Node*>(pending_.back());
    pending_.pop_back();
    for (const torch::autograd::Edge& edge : node->next_edges()) visit(edge.function.get());
  }
  return seen_.size() - before;
}

}  // namespace rankmem::probe
