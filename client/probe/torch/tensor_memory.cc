#include "client/probe/torch/tensor_memory.h"

#include <ATen/SparseTensorImpl.h>
#include <ATen/core/CachingHostAllocator.h>

#include <algorithm>
#include <map>
#include <unordered_map>
#include <vector>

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

// A subclass with `__torch_dispatch__` may run Python when it is asked for its size.
bool IsPlainAndDense(const c10::TensorImpl& tensor) {
  return !tensor.is_python_dispatch() && !tensor.is_sparse() && !StoragesOf(tensor).empty();
}

// A View is the stretch of a storage that a named tensor covers, in bytes.
struct View {
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t name = 0;
};

// Precondition: the views are sorted by offset.
std::vector<Share> SharesOf(std::span<const View> views, uint64_t storage_bytes) {
  std::vector<Share> shares;
  uint64_t end = 0;
  for (const View& view : views) {
    if (view.offset < end) continue;
    shares.push_back({.size = view.offset - end});
    shares.push_back({view.name, view.bytes});
    end = view.offset + view.bytes;
  }
  shares.push_back({.size = storage_bytes - std::min(storage_bytes, end)});
  return shares;
}

void SetRolesByStorage(Tracker& tracker, ring::Role role, std::span<const TensorRole> tensors,
                       RoleSource source) {
  struct Storage {
    const c10::TensorImpl* tensor = nullptr;  // any that views it
    uint64_t name = 0;
    std::vector<View> parts{};
  };
  // Events must not take their order from addresses, or equal steps would not have equal events.
  std::vector<Storage> storages;
  std::unordered_map<const void*, size_t> positions;
  for (const auto& [tensor, name] : tensors) {
    const void* key = tensor->unsafe_storage().unsafeGetStorageImpl();
    const auto [position, is_new] = positions.try_emplace(key ? key : tensor, storages.size());
    if (is_new) storages.push_back({tensor});
    Storage& storage = storages[position->second];
    if (storage.name == 0) storage.name = name;
    if (name != 0 && IsPartOfStorage(*tensor)) {
      storage.parts.push_back(
          {tensor->storage_offset() * tensor->itemsize(), BytesOf(*tensor), name});
    }
  }
  for (auto& [tensor, name, parts] : storages) {
    // Tied weights cover the same stretch, and have the name of the first.
    std::ranges::stable_sort(parts, {}, &View::offset);
    if (!parts.empty() && parts.front().offset < parts.back().offset) {
      name =
          tracker.tensor_names().OfFlatBuffer(SharesOf(parts, tensor->unsafe_storage().nbytes()));
    }
    SetRole(tracker.recorder(), *tensor, role, static_cast<ring::SiteId>(name), source);
    // Shapes in every step would keep equal steps from being sent as repetitions.
    if (tracker.tracing()) StateShape(tracker, *tensor, ShapeSource::kOwner);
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

bool IsPartOfStorage(const c10::TensorImpl& tensor) {
  return IsPlainAndDense(tensor) && BytesOf(tensor) < tensor.unsafe_storage().nbytes();
}

uint64_t BytesOf(const c10::TensorImpl& tensor) { return tensor.numel() * tensor.itemsize(); }

void StateShape(Tracker& tracker, const c10::TensorImpl& tensor, ShapeSource source) {
  if (!IsPlainAndDense(tensor) || tensor.is_nested()) return;
  c10::StorageImpl& storage = *StoragesOf(tensor)[0];
  if (source == ShapeSource::kUse && !tracker.recorder().LacksShape(AddressOf(storage))) return;
  if (BytesOf(tensor) != storage.nbytes() || !tensor.is_non_overlapping_and_dense()) return;
  const c10::IntArrayRef sizes = tensor.sizes();
  const ring::SiteId shape = tracker.tensor_names().OfShape(
      c10::getDtypeNames(tensor.dtype().toScalarType()).first, {sizes.data(), sizes.size()});
  if (shape != 0) tracker.SetShape(AddressOf(storage), shape);
}

ring::SiteId TensorName(std::string_view name) {
  return AskTracker([&](Tracker& tracker, ThreadScopes&) {
    return tracker.tensor_names().Of(tracker.InternPath(name));
  });
}

void SetRoles(ring::Role role, std::span<const TensorRole> tensors, RoleSource source) {
  WithTracker([&](Tracker& tracker, ThreadScopes&) {
    SetRolesByStorage(tracker, role, tensors, source);
    if (role != ring::Role::kParameter) return;
    std::vector<TensorRole> gradients;
    for (const auto& [tensor, name] : tensors) {
      if (tensor->autograd_meta() && tensor->autograd_meta()->grad().defined())
        gradients.push_back({tensor->autograd_meta()->grad().unsafeGetTensorImpl(), name});
    }
    SetRolesByStorage(tracker, ring::Role::kGradient, gradients, source);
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
