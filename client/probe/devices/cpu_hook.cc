#include "client/probe/devices/cpu_hook.h"

#include <c10/core/CPUAllocator.h>

#include <limits>

#include "client/probe/core/relay_process.h"
#include "client/probe/core/session.h"

namespace rankmem::probe {
namespace {

const c10::Allocator* wrapped_allocator = nullptr;
c10::DeleterFnPtr wrapped_deleter = nullptr;

RANKMEM_FOR_EACH_ALLOCATION void ObserveAndDelete(void* address) {
  // Before the release, or another thread could be seen to allocate the address first.
  if (address) {
    WithTracker([&](Tracker& tracker, ThreadScopes& thread) { tracker.Free(thread, address); });
  }
  wrapped_deleter(address);
}

class ObservedAllocator final : public c10::Allocator {
 public:
  explicit ObservedAllocator(c10::Allocator& wrapped) : wrapped_(wrapped) {}

  RANKMEM_FOR_EACH_ALLOCATION c10::DataPtr allocate(size_t bytes) override {
    c10::DataPtr data = AllocateOrReport(bytes);
    if (data && WatchCpuFree(data)) {
      WithTracker([&](Tracker& tracker, ThreadScopes& thread) {
        tracker.Allocate(thread, {data.get(), bytes});
      });
    }
    return data;
  }

  c10::DeleterFnPtr raw_deleter() const override { return ObserveAndDelete; }

  void copy_data(void* to, const void* from, size_t bytes) const override {
    wrapped_.copy_data(to, from, bytes);
  }

 private:
  c10::DataPtr AllocateOrReport(size_t bytes) {
    try {
      return wrapped_.allocate(bytes);
    } catch (...) {
      WithTracker(
          [&](Tracker& tracker, ThreadScopes& thread) { tracker.Fail(thread, {nullptr, bytes}); });
      throw;
    }
  }

  c10::Allocator& wrapped_;
};

}  // namespace

bool InstallCpuHook() {
  c10::Allocator& wrapped = *c10::GetCPUAllocator();
  wrapped_allocator = &wrapped;
  wrapped_deleter = wrapped.raw_deleter();
  if (!wrapped_deleter) {
    WarnNotRecording(
        "this program has replaced torch's CPU allocator with one that rankmem cannot observe, "
        "because it has no raw_deleter()");
    return false;
  }
  c10::SetCPUAllocator(new ObservedAllocator(wrapped), std::numeric_limits<uint8_t>::max());
  return true;
}

bool WatchCpuFree(c10::DataPtr& data) {
  return data.get() == data.get_context() &&
         (data.get_deleter() == ObserveAndDelete ||
          data.compare_exchange_deleter(wrapped_deleter, ObserveAndDelete));
}

void ObserveResizing(c10::StorageImpl& storage) {
  if (storage.allocator() == wrapped_allocator) storage.set_allocator(c10::GetCPUAllocator());
}

}  // namespace rankmem::probe
