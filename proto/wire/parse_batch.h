// ParseBatch does the work of v1::Batch::ParseFromString. Nearly all bytes of a batch are the
// packed numbers of its events, and it reads those several times as fast as the generated code
// does. It keeps no state, so any thread may call it.
#pragma once

#include <string_view>

#include "rankmem/v1/ingest.pb.h"

namespace rankmem::wire {

// Returns false if the bytes are not a batch.
bool ParseBatch(std::string_view bytes, v1::Batch& batch);

}  // namespace rankmem::wire
