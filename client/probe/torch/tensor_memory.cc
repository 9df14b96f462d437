#include "client/probe/torch/tensor_memory.h"

#include <ATen/SparseTensorImpl.h>

#include "client/probe/core/session.h"
#include "client/probe/devices/cpu_hook.h"

namespace rankmem::probe {
namespace {

void SetRole(Recorder& recorder, const c10::TensorImpl& tensor, ring::Role role,
             ring::SiteId name) {
  for (c10::StorageImpl* storage : StoragesOf(tensor)) {
    c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
    // The CUDA hook knows all of its allocator's memory, from a snapshot if need be.
    if (data.device().is_cpu()) {
      const bool foreign = !WatchCpuFree(data);
      if (foreign && role == ring::Role::kNone) continue;
      recorder.Adopt({data.get(), storage->nbytes()}, foreign);
    }
    if (role != ring::Role::kNone) recorder.SetRole(data.get(), role, name, /*by_scan=*/true);
  }
}

}  // namespace

c10::SmallVector<c10::StorageImpl*, 2> StoragesOf(const c10::TensorImpl& tensor) {
  c10::SmallVector<c10::StorageImpl*, 2> storages;
  const auto add = [&](const c10::TensorImpl& dense) {
    c10::StorageImpl* storage = dense.unsafe_storage().unsafeGetStorageImpl();
    if (!storage || !AddressOf(*storage)) return;
    if (storage->device().is_cpu() || storage->device().is_cuda()) storages.push_back(storage);
  };
  const auto* sparse =
      tensor.is_sparse() ? dynamic_cast<const at::SparseTensorImpl*>(&tensor) : nullptr;
  if (sparse) {
    add(*sparse->values().unsafeGetTensorImpl());
    add(*sparse->indices().unsafeGetTensorImpl());
  } else {
    add(tensor);
  }
  return storages;
}

const void* AddressOf(c10::StorageImpl& storage) {
  return storage._mutable_data_ptr_no_checks().get();
}

ring::SiteId TensorName(std::string_view name) {
  return AskTracker([&](Tracker& tracker, ThreadScopes&) {
    return tracker.dictionary().Site(0, ring::FrameKind::kTensor, tracker.InternPath(name));
  });
}

void SetRoles(ring::Role role, std::span<const TensorRole> tensors) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    for (const auto& [tensor, wide_name] : tensors) {
      const auto name = static_cast<ring::SiteId>(wide_name);
      SetRole(tracker.recorder(), *tensor, role, name);
      if (role != ring::Role::kParameter || !tensor->autograd_meta()) continue;
      if (const at::Tensor& gradient = tensor->autograd_meta()->grad(); gradient.defined()) {
        SetRole(tracker.recorder(), *gradient.unsafeGetTensorImpl(), ring::Role::kGradient, name);
      }
    }
  });
}

}  // namespace rankmem::probe
