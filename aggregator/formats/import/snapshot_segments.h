// A snapshot lists the allocator's segments as they are at its end. SegmentsBefore finds those of
// an earlier moment, by undoing the rest of the trace. It keeps no state, and runs on the importing
// command's thread.
#pragma once

#include <span>

#include "aggregator/formats/import/pickle.h"
#include "rankmem/v1/allocator.pb.h"

namespace rankmem::import {

// Returns a layout without addresses: `segments` as they were before the entries `later`.
v1::Layout SegmentsBefore(const Pickle& pickle, std::span<const Pickle::Value> segments,
                          std::span<const Pickle::Value> later);

}  // namespace rankmem::import
