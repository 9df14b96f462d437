// CensusTrigger decides when the Python package is to take a census, in which it finds out what
// holds the live tensors. A census pauses the rank, so each reason has a limit for the whole run.
//
// Growth is judged by site. A site rises when it has more live allocations, or more live bytes,
// than ever before. In a healthy loop that stops after the first steps. A site that goes on rising
// is piling up tensors, and asks for one census, which covers all sites that are rising by then.
//
// The Recorder owns the trigger. Any thread may use it while holding the probe's lock.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <utility>
#include <vector>

#include "client/probe/core/inlining.h"
#include "client/ring/record.h"

namespace rankmem::probe {

// These have the numbers of rankmem/v1/census.proto, which says what they mean.
enum class CensusReason : uint8_t { kNone, kGrowth, kFailure, kExit, kBackward, kNewPeak };

class CensusTrigger {
 public:
  void NoteAllocation(ring::SiteId id, uint64_t bytes) {
    if (id >= sites_.size()) AddSitesUpTo(id);
    Site& site = sites_[id];
    site.bytes += bytes;
    if (++site.count > site.most_count || site.bytes > site.most_bytes) NoteRise(site);
    bytes_ += bytes;
    if (bytes_ > most_bytes_) NoteHigh();
  }
  void NoteFree(ring::SiteId id, uint64_t bytes) {
    --sites_[id].count;
    sites_[id].bytes -= bytes;
    bytes_ -= bytes;
  }
  void NoteAllocationInForward() { ++forward_allocations_; }
  void NoteFailure() { Want(CensusReason::kFailure); }
  void NoteBackward();
  // Call this at the end of each step, with the autograd nodes that have outlived their pass.
  void NoteKeptNodes(uint64_t nodes);
  void EndStep();

  // Returns true once for each census that is wanted.
  bool ShouldAsk() { return wanted_ != CensusReason::kNone && !std::exchange(asked_, true); }
  // Returns the reason for the census that is wanted, which the caller is then to take.
  CensusReason TakeReason();

  // Returns the most bytes that the site has had live if it is piling up tensors, and otherwise 0.
  uint64_t PiledBytesAt(ring::SiteId id) const;
  // Returns what all such sites have live now.
  uint64_t PiledBytes() const;
  uint64_t kept_nodes() const { return kept_nodes_; }
  bool has_grown() const { return has_grown_; }

 private:
  struct Site {
    uint64_t bytes = 0;
    uint64_t most_bytes = 0;
    uint32_t count = 0;
    uint32_t most_count = 0;
    uint32_t first_step = 0;  // of those in which it rose
    uint32_t last_step = 0;
    uint32_t forward_allocations = 0;  // as of its last rise
    uint8_t rising_steps = 0;
    uint8_t rises_in_step = 0;  // counts those between which a model ran
    bool is_covered = false;
  };

  static bool IsRising(const Site& site);
  RANKMEM_RARE void AddSitesUpTo(ring::SiteId id);
  RANKMEM_RARE void NoteRise(Site& site);
  RANKMEM_RARE void NoteHigh();
  void Want(CensusReason reason);

  std::vector<Site> sites_;
  uint32_t step_ = 0;
  uint32_t forward_allocations_ = 0;
  uint64_t bytes_ = 0;
  uint64_t most_bytes_ = 0;  // since the first step ended
  uint64_t new_peak_bytes_ = std::numeric_limits<uint64_t>::max();
  uint64_t kept_nodes_ = 0;
  uint64_t most_kept_nodes_ = 0;
  uint64_t rises_of_graphs_ = 0;
  int censuses_within_steps_left_ = 3;
  std::array<int, 6> censuses_left_ = {0, 8, 4, 0, 1, 16};  // by reason
  CensusReason wanted_ = CensusReason::kNone;
  bool asked_ = false;
  bool has_grown_ = false;
};

}  // namespace rankmem::probe
