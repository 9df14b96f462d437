#include "client/probe/core/census_trigger.h"

#include <algorithm>

namespace rankmem::probe {
namespace {

// Nothing smaller is reported as a leak.
constexpr uint64_t kMinPiledBytes = 65'536;
constexpr uint32_t kStepsOfGrowth = 8;
constexpr uint8_t kRisesOfGrowth = 4;
constexpr uint8_t kRisesWithinAStep = 16;
constexpr uint32_t kFirstOrdinaryStep = 2;

}  // namespace

bool CensusTrigger::IsRising(const Site& site) {
  return site.rising_steps >= kRisesOfGrowth - 1 || site.rises_in_step >= kRisesWithinAStep / 2;
}

void CensusTrigger::AddSitesUpTo(ring::SiteId id) { sites_.resize(id + 1); }

void CensusTrigger::NoteRise(Site& site) {
  const bool has_more_tensors = site.count > site.most_count;
  site.most_count = std::max(site.most_count, site.count);
  site.most_bytes = std::max(site.most_bytes, site.bytes);
  // A longer batch also makes a larger tensor, but `torch.cat` makes one while the old one lives.
  if (site.count < 2) return;

  const auto count_up = [](uint8_t& counter) { counter += counter < UINT8_MAX ? 1 : 0; };
  if (site.rising_steps == 0) site.first_step = step_;
  if (site.rising_steps == 0 || site.last_step != step_) {
    count_up(site.rising_steps);
    site.rises_in_step = 0;
  }
  site.last_step = step_;
  if (forward_allocations_ - std::exchange(site.forward_allocations, forward_allocations_) > 1)
    count_up(site.rises_in_step);
  if (site.is_covered || site.bytes < kMinPiledBytes || wanted_ == CensusReason::kGrowth) return;

  const bool over_steps = site.rising_steps >= (has_more_tensors ? 1 : 2) * kRisesOfGrowth &&
                          step_ - site.first_step >= kStepsOfGrowth;
  const bool within_step = has_more_tensors && site.rises_in_step >= kRisesWithinAStep &&
                           censuses_within_steps_left_ > 0;
  if (within_step) --censuses_within_steps_left_;
  if (over_steps || within_step) Want(CensusReason::kGrowth);
}

void CensusTrigger::NoteHigh() {
  most_bytes_ = bytes_;
  if (bytes_ < new_peak_bytes_) return;
  new_peak_bytes_ = std::numeric_limits<uint64_t>::max();
  Want(CensusReason::kNewPeak);
}

void CensusTrigger::NoteBackward() {
  if (step_ >= kFirstOrdinaryStep) Want(CensusReason::kBackward);
}

void CensusTrigger::NoteKeptNodes(uint64_t nodes) {
  kept_nodes_ = nodes;
  if (nodes <= most_kept_nodes_) return;
  most_kept_nodes_ = nodes;
  if (++rises_of_graphs_ == kStepsOfGrowth) Want(CensusReason::kGrowth);
}

void CensusTrigger::EndStep() {
  // The set-up may well have a higher peak than a step with an unusually long batch.
  if (++step_ == 1) most_bytes_ = 0;
  if (step_ >= kFirstOrdinaryStep) new_peak_bytes_ = most_bytes_ + most_bytes_ / 5;
}

void CensusTrigger::Want(CensusReason reason) {
  // A whole census serves for a brief one too, and has the lower number.
  if (censuses_left_[static_cast<size_t>(reason)] == 0) return;
  const bool outranks = wanted_ == CensusReason::kNone || reason == CensusReason::kFailure ||
                        (wanted_ != CensusReason::kFailure && reason < wanted_);
  if (outranks) wanted_ = reason;
}

CensusReason CensusTrigger::TakeReason() {
  asked_ = false;
  if (wanted_ == CensusReason::kNone) return wanted_;
  --censuses_left_[static_cast<size_t>(wanted_)];
  if (wanted_ == CensusReason::kGrowth) {
    has_grown_ = true;
    for (Site& site : sites_) site.is_covered |= IsRising(site);
    if (rises_of_graphs_ >= kRisesOfGrowth) rises_of_graphs_ = kStepsOfGrowth;
  }
  return std::exchange(wanted_, CensusReason::kNone);
}

uint64_t CensusTrigger::PiledBytesAt(ring::SiteId id) const {
  return id < sites_.size() && IsRising(sites_[id]) ? sites_[id].most_bytes : 0;
}

uint64_t CensusTrigger::PiledBytes() const {
  uint64_t bytes = 0;
  for (const Site& site : sites_) bytes += IsRising(site) ? site.bytes : 0;
  return bytes;
}

}  // namespace rankmem::probe
