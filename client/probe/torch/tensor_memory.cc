#include "client/probe/torch/tensor_memory.h"

#include <ATen/SparseTensorImpl.h>
#include <ATen/core/CachingHostAllocator.h>

#include <algorithm>
#include <map>

#include "client/probe/core/session.h"
#include "client/probe/devices/cpu_hook.h"

namespace rankmem::probe {
namespace {

// A weak reference to a storage keeps none of its data.
using WeakStorages = std::map<const void*, c10::weak_intrusive_ptr<c10::StorageImpl>>;

WeakStorages& ForeignStorages() RANKMEM_REQUIRES(probe_lock) {
  static auto& storages = *new WeakStorages;  // Python has gone when destructors run
  return storages;
}

void WatchForeign(c10::StorageImpl* storage) {
  probe_lock.AssertHeld();
  if (ForeignStorages().size() == Recorder::kMaxForeignAllocations) return;
  ForeignStorages().try_emplace(storage,
                                c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(storage));
}

// Asking CUDA whether memory is pinned could create a context.
bool IsFromPinnedAllocator(const c10::StorageImpl& storage) {
  return storage.allocator() != nullptr && storage.allocator() == at::getHostAllocator(c10::kCUDA);
}

void SetRole(Recorder& recorder, const c10::TensorImpl& tensor, ring::Role role, ring::SiteId name,
             RoleSource source) {
  for (c10::StorageImpl* storage : StoragesOf(tensor)) {
    c10::DataPtr& data = storage->_mutable_data_ptr_no_checks();
    // The CUDA hook knows all of its allocator's memory, from a snapshot if need be.
    if (data.device().is_cpu()) {
      const bool foreign = !WatchCpuFree(data);
      if (foreign && role == ring::Role::kNone) continue;
      if (foreign) WatchForeign(storage);
      recorder.Adopt({data.get(), storage->nbytes()}, foreign);
      if (foreign && IsFromPinnedAllocator(*storage)) recorder.NotePinned(data.get());
    }
    if (role != ring::Role::kNone) recorder.SetRole(data.get(), role, name, source);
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

void SetRoles(ring::Role role, std::span<const TensorRole> tensors, RoleSource source) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    for (const auto& [tensor, wide_name] : tensors) {
      const auto name = static_cast<ring::SiteId>(wide_name);
      SetRole(tracker.recorder(), *tensor, role, name, source);
      if (role != ring::Role::kParameter || !tensor->autograd_meta()) continue;
      if (const at::Tensor& gradient = tensor->autograd_meta()->grad(); gradient.defined()) {
        SetRole(tracker.recorder(), *gradient.unsafeGetTensorImpl(), ring::Role::kGradient, name,
                source);
      }
    }
  });
}

void ReportPinned(uint64_t held_bytes) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    Recorder& recorder = tracker.recorder();
    recorder.Report({.gauge = ring::Gauge::kPinnedBytes,
                     .value = held_bytes - std::min(held_bytes, recorder.pinned_bytes())});
  });
}

bool ForeignMemoryWasReleased() {
  WeakStorages released;  // destroyed outside the lock, since that may release Python objects
  WithTracker([&](Tracker&, ThreadScopes&) {
    probe_lock.AssertHeld();
    WeakStorages& storages = ForeignStorages();
    for (auto next = storages.begin(); next != storages.end();) {
      if (const auto each = next++; each->second.expired()) released.insert(storages.extract(each));
    }
  });
  return !released.empty();
}

}  // namespace rankmem::probe
