// What the checks know of a run: a sample of its steps, and any step's detail on demand.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "aggregator/query/selection.h"
#include "aggregator/rules/site_traits.h"
#include "rankmem/v1/findings.pb.h"

namespace rankmem::diagnose {

// Steps before this one hold the set-up, and the optimizer's and DDP's first allocations.
inline constexpr uint64_t kFirstSteadyStep = 2;
// The detail of a problem is read for this many ranks at most. The others are taken to be alike.
inline constexpr size_t kMaxRanksInDetail = 8;

// The figures of a v1::Step that trends are made of.
struct Point {
  uint64_t step = 0;
  uint64_t peak_bytes = 0;
  uint64_t end_bytes = 0;
  uint64_t end_allocations = 0;
  uint64_t collected_bytes = 0;
  uint64_t reserved_bytes = 0;
  uint64_t allocator_retries = 0;
  uint64_t workers_bytes = 0;
  uint64_t surveys = 0;
  uint64_t anonymous_bytes = 0;
  uint64_t graph_nodes = 0;
};

// One rank's memory on one device, over the run.
struct Track {
  uint32_t rank = 0;
  Device device = kCpu;
  // The finished and complete steps of the sample: the latest, and as many from the whole run.
  std::vector<Point> points{};
  v1::Step latest{};  // the last finished step, if there is one
  uint64_t peak_bytes = 0;

  std::span<const Point> steady() const;
  // Those of the steady points that are the sample's latest, and so are consecutive.
  std::span<const Point> recent() const;
};

// A read that fails gives nothing, and leaves the error in `status`, so that checks need no error
// handling. So does one whose detail has been thinned out, without an error.
class Evidence {
 public:
  Evidence(history::Reader& history, query::Selection selection, SiteTable sites,
           v1::Thresholds thresholds);
  Evidence(const Evidence&) = delete;
  Evidence& operator=(const Evidence&) = delete;

  const absl::Status& status() const { return status_; }
  const v1::Thresholds& thresholds() const { return thresholds_; }
  const Attempt& attempt() const { return selection_.attempt; }
  const std::vector<history::RankRecord>& ranks() const { return selection_.ranks; }
  const SiteTable& sites() const { return sites_; }
  const SiteTraitsTable& traits() const { return traits_; }
  uint64_t steps() const { return steps_; }

  // In the order of rank and device.
  const std::vector<Track>& tracks() const { return tracks_; }
  // For each rank, that of the device that it trains on: its fullest GPU, or else the CPU.
  const std::vector<const Track*>& main_tracks() const { return main_tracks_; }
  // Precondition: the rank has a track.
  const Track& MainTrackOf(uint32_t rank) const;

  std::vector<history::StepRecord> Steps(history::StepFilter filter);
  std::vector<history::StepRecord> HighestSteps(history::StepFilter filter, int64_t count);
  // The latest steps that any rank has traced, newest first.
  std::vector<uint64_t> TracedSteps();
  // Of its finished steps.
  std::optional<uint64_t> LastTracedStep(uint32_t rank);
  std::vector<Chunk> Chunks(uint32_t rank, uint64_t step);
  // The last one, which is the whole of any ordinary step.
  std::optional<Chunk> LastChunk(uint32_t rank, uint64_t step);
  std::vector<PeakPart> PeakParts(uint32_t rank, Device device, uint64_t step);

 private:
  void ReadSample();
  template <typename Item>
  std::vector<Item> Take(absl::StatusOr<std::vector<Item>> items);

  history::Reader& history_;
  query::Selection selection_;
  SiteTable sites_;
  SiteTraitsTable traits_{sites_};
  v1::Thresholds thresholds_;
  absl::Status status_;
  uint64_t steps_ = 0;
  std::vector<Track> tracks_;
  std::vector<const Track*> main_tracks_;
};

// `ratio` of `bytes`, and never so little that a toy's noise reaches it.
uint64_t Significant(double ratio, uint64_t bytes);

}  // namespace rankmem::diagnose
