// These functions find the memory behind a tensor, and record its role, such as parameter or
// gradient. They keep no reference to the tensor itself and do not change it: a copy-on-write
// storage stays shared, and no Python code of a subclass runs.
//
// Any thread may call them outside the probe's lock, while the caller keeps the tensors alive.
#pragma once

#include <c10/core/TensorImpl.h>
#include <c10/util/SmallVector.h>

#include <span>

#include "client/probe/core/tracker.h"

namespace rankmem::probe {

// Returns one storage, two for a sparse tensor, or none for a tensor without memory on the CPU or a
// CUDA device.
c10::SmallVector<c10::StorageImpl*, 2> StoragesOf(const c10::TensorImpl& tensor);
const void* AddressOf(c10::StorageImpl& storage);
// Returns whether a dense tensor views less than all of its storage.
bool IsPartOfStorage(const c10::TensorImpl& tensor);
// Returns what the elements of a dense tensor take.
uint64_t BytesOf(const c10::TensorImpl& tensor);

// A storage may be viewed in many shapes. It gets that of the tensor that owns it, such as a
// parameter or an operator's new result, or else the first in which it is used.
enum class ShapeSource : uint8_t { kOwner, kUse };
// Gives the tensor's type and shape to its allocation, if it covers all of that. Unlike the other
// functions here, this is called under the probe's lock.
void StateShape(Tracker& tracker, const c10::TensorImpl& tensor, ShapeSource source);

// A TensorRole is a tensor whose role is being stated, with its name. Python passes arrays of
// these.
struct TensorRole {
  const c10::TensorImpl* tensor = nullptr;
  uint64_t name = 0;  // a site of kind kTensor, or 0
};
static_assert(sizeof(TensorRole) == 16);

ring::SiteId TensorName(std::string_view name);

// States the role of each tensor, and for a parameter also that of its `.grad`. A storage that
// several of them view is named as a flat buffer; see tensor_names.h. Memory that is not
// yet counted is counted from now on. With Role::kNone that is all that happens, and only to memory
// whose free a hook will see.
void SetRoles(ring::Role role, std::span<const TensorRole> tensors,
              RoleSource source = RoleSource::kScan);

// Reports what torch's allocator of pinned memory holds, without the parameters and other tensors
// in it that are counted by themselves.
void ReportPinned(uint64_t held_bytes);

// Returns whether memory whose free no hook sees, and which has had a role, has been released since
// the last call.
bool ForeignMemoryWasReleased();

}  // namespace rankmem::probe
