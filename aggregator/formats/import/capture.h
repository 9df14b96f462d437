// What every reader makes of its file, and how that becomes a rank's stream.
#pragma once

#include <absl/status/statusor.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/device.h"
#include "aggregator/model/site_table.h"

namespace rankmem::import {

// Told now and then how far a piece of work has come, from 0 to 1.
using Progress = std::function<void(double)>;

// One rank's memory, as another tool wrote it down.
struct Capture {
  struct Block {
    uint64_t bytes = 0;
    SiteId site = 0;
    Device device = kCpu;
    Category category = Category::kUnknown;
    bool old = false;  // live before the first change
  };

  // `kind` is ALLOCATE, ADOPT, FREE, FREE_IN_CALL, FAIL, RESERVED or END_STEP. For FAIL and
  // RESERVED, the block only carries the figures.
  struct Change {
    int64_t time_ns = 0;
    v1::EventKind kind = v1::EVENT_KIND_UNSPECIFIED;
    uint32_t block = 0;
    SiteId site = 0;  // of a free, if the file has one

    bool frees() const {
      return kind == v1::EVENT_KIND_FREE || kind == v1::EVENT_KIND_FREE_IN_CALL;
    }
  };

  // These return the block's index.
  uint32_t AddOld(Block block);
  uint32_t Add(int64_t time_ns, v1::EventKind kind, const Block& block);

  void Free(int64_t time_ns, uint32_t block, SiteId site = 0) {
    changes.push_back({time_ns, v1::EVENT_KIND_FREE, block, site});
  }
  void NoteNotKnown(std::initializer_list<const char*> names);

  v1::Provenance provenance;
  std::optional<uint32_t> rank;
  std::optional<uint32_t> world_size;
  std::string host;
  std::string simulated_gpu;  // of a simulated run that rankmem has exported
  uint64_t first_step = 0;
  SiteTable sites;
  std::vector<Block> blocks;
  std::vector<Change> changes;  // in the order of time; the last step needs no END_STEP
};

// Fails if an aggregator would refuse the batches, so that none of them is ever sent.
absl::Status Rehearse(const std::vector<v1::Batch>& batches);

// The batches are rehearsed.
absl::StatusOr<std::vector<v1::Batch>> ToBatches(const Capture& capture);

}  // namespace rankmem::import
