#include "client/probe/torch/unseen_storages.h"

#include <c10/core/CPUAllocator.h>
#include <c10/core/StorageImpl.h>

#include "client/probe/core/session.h"
#include "client/probe/devices/cpu_hook.h"

namespace rankmem::probe {

const void* CountStorage(c10::StorageImpl& storage) {
  if (!storage.device().is_cpu()) return nullptr;
  ObserveResizing(storage);
  c10::DataPtr& data = storage._mutable_data_ptr_no_checks();
  const bool is_shared = storage.allocator() == nullptr;
  if (!data || storage.nbytes() == 0 || !(is_shared || WatchCpuFree(data))) return nullptr;
  const bool is_new = AskTracker([&](Tracker& tracker, ThreadScopes& thread) {
    if (tracker.recorder().IsLive(data.get())) return false;
    tracker.Allocate(thread, {data.get(), storage.nbytes()});
    return true;
  });
  return is_new && is_shared ? data.get() : nullptr;
}

}  // namespace rankmem::probe
