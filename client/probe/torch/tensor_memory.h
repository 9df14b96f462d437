// Finds the memory behind a tensor, without a reference to it and without changing it: a
// copy-on-write storage stays shared, and no Python code of a subclass runs.
#pragma once

#include <c10/core/TensorImpl.h>
#include <c10/util/SmallVector.h>

#include <span>

#include "client/probe/core/recorder.h"

namespace rankmem::probe {

// One storage; two for a sparse tensor; none for one without memory on the CPU or a CUDA device.
c10::SmallVector<c10::StorageImpl*, 2> StoragesOf(const c10::TensorImpl& tensor);
const void* AddressOf(c10::StorageImpl& storage);

// What the program says of one tensor. Python passes arrays of these.
struct TensorRole {
  const c10::TensorImpl* tensor = nullptr;
  uint64_t name = 0;  // a site of kind kTensor, or 0
};
static_assert(sizeof(TensorRole) == 16);

ring::SiteId TensorName(std::string_view name);

// States the role of each tensor, and for a parameter also that of its `.grad`. Memory that is not
// yet counted is adopted. With Role::kNone that is all, and only where its free will be seen.
void SetRoles(ring::Role role, std::span<const TensorRole> tensors);

}  // namespace rankmem::probe
