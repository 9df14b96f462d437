// A FailedStep has what the history says of one failed allocation: what was live, where it lay, and
// what led up to it. The check for running out of memory reads one for each failure that it
// explains, on the thread of the diagnosis.
#pragma once

#include <optional>
#include <vector>

#include "aggregator/diagnose/evidence.h"
#include "aggregator/model/layout.h"

namespace rankmem::diagnose {

// A Trace lists the allocations and frees of one device over the last few steps before a failure.
struct Trace {
  struct Block {
    uint64_t bytes = 0;
    SiteId site = 0;
    Category category = Category::kUnknown;
    bool live = true;  // at the failure
  };
  struct Change {
    uint32_t block = 0;
    bool adds = false;
  };

  std::vector<Block> blocks;
  // What was live when the first step began is added before that step.
  std::vector<Change> changes;
  // Each step begins at one of these changes. The last step is the one that failed.
  std::vector<size_t> step_starts;
  // An imported file may have no steps. If forward passes then stand in for them, each is only a
  // part of a real step under gradient accumulation.
  bool steps_are_inferred = false;
  bool steps_may_be_passes = false;
};

struct FailedStep {
  const v1::Rank& rank;
  const v1::FailedAllocation& failure;
  Device device = kCpu;
  // These were live at the failure. If the step's events are no longer stored, they are its peak.
  std::vector<PeakPart> held{};
  // The rest is absent or empty if the events are no longer stored.
  std::optional<SiteId> request{};
  Trace trace{};
  std::optional<PlacedLayout> layout{};
  std::vector<v1::Site> splitting_sites{};  // of the blocks that split the layout's free memory
};

FailedStep ReadFailedStep(Evidence& evidence, const v1::Rank& rank,
                          const v1::FailedAllocation& failure);

// Returns the sites of the blocks that split the layout's free memory, the worst first.
std::vector<v1::Site> SplittingSites(const Chunk& chunk, const PlacedLayout& layout,
                                     const SiteTable& sites);

}  // namespace rankmem::diagnose
