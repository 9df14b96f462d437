// Two kinds of storage on the CPU do not come from the allocator that the CPU hook wraps. Python's
// `torch.UntypedStorage(size)`, which copying and unpickling use, takes torch's default allocator.
// And shared memory, in which a data loader's workers hand their batches over, has no allocator.
// CountStorage counts such a storage as an allocation of the calling thread.
//
// Any thread may call it outside the probe's lock, while the storage is alive.
#pragma once

namespace c10 {
struct StorageImpl;
}

namespace rankmem::probe {

// Does nothing for a storage that is counted already, or is not on the CPU. If no hook will see the
// storage freed, this returns its address, and the caller must report the free. Otherwise it
// returns null.
const void* CountStorage(c10::StorageImpl& storage);

}  // namespace rankmem::probe
