// One step may call a model many times, as an evaluation does, or a program without an optimizer.
// A LoopTrace lists the allocations and frees of such a step on one device, each with the number of
// the calls that have ended before it. It is plain data, which a check makes and owns.
#pragma once

#include <absl/container/flat_hash_map.h>

#include <span>
#include <vector>

#include "aggregator/model/chunk.h"
#include "aggregator/rules/site_traits.h"

namespace rankmem::diagnose {

struct LoopTrace {
  struct Change {
    SiteId site = 0;
    uint32_t calls = 0;
    int64_t bytes = 0;  // is negative for a free
  };

  // The list begins with what was live when the step began.
  std::vector<Change> changes;
  std::vector<size_t> backward_starts;  // Each backward pass begins at one of the changes.

  // The rest is known only for the part of the step that was traced.
  bool traced = false;
  // For each site whose tensors a model has read in a later call: the most calls in between.
  absl::flat_hash_map<SiteId, uint32_t> read_after_calls;
  // For each call of a model: how often it has read an activation of an earlier one, as an RNN
  // does.
  absl::flat_hash_map<SiteId, uint64_t> recurrent_reads;
};

LoopTrace TraceLoop(std::span<const Chunk> step, Device device, const SiteTraitsTable& traits);

}  // namespace rankmem::diagnose
