// The tables of steps, peaks and segments. Writing what is there already replaces it.
#pragma once

#include <limits>
#include <optional>
#include <utility>
#include <vector>

#include "aggregator/model/segment.h"
#include "aggregator/model/step_summary.h"
#include "aggregator/store/database.h"

namespace rankmem::store {

inline constexpr uint64_t kLastStep = std::numeric_limits<int64_t>::max();

inline constexpr size_t kMaxEventsInAQuery = 20'000'000;

struct StepKey {
  int64_t attempt = 0;
  uint64_t step = 0;
  uint32_t rank = 0;
};

struct StepRow {
  StepKey key;
  Device device = kCpu;
  int64_t clock_offset_ns = 0;
  rankmem::v1::Step summary;
};

struct StepFilter {
  int64_t attempt = 0;
  uint64_t first_step = 0;
  uint64_t last_step = kLastStep;
  std::optional<uint32_t> rank{};
  DeviceRange devices{};
  // In `first_step`, skip the rows before this rank and device.
  uint32_t first_rank = 0;
  uint32_t first_device = 0;
};

absl::Status WriteStep(Database& db, const StepRow& row);
// In the order of step, rank and device. A negative `limit` is none.
absl::StatusOr<std::vector<StepRow>> ReadSteps(Database& db, const StepFilter& filter,
                                               int64_t limit = -1);
// The highest peaks first, and equal ones in that order.
absl::StatusOr<std::vector<StepRow>> ReadHighestSteps(Database& db, const StepFilter& filter,
                                                      int64_t limit);
absl::StatusOr<std::optional<StepRow>> FindHighestStep(Database& db, const StepFilter& filter);

// The first and the last step that any rank and device has within the filter's steps.
absl::StatusOr<std::optional<std::pair<uint64_t, uint64_t>>> FindStepRange(
    Database& db, const StepFilter& filter);

struct PeakRow {
  uint64_t step = 0;
  uint32_t rank = 0;
  Device device = kCpu;
  uint64_t bytes = 0;
};

// Of all ranks, in any order. It decodes no summary, and holds nothing.
absl::Status VisitPeaks(Database& db, const StepFilter& filter,
                        absl::FunctionRef<void(const PeakRow&)> visit);

absl::Status WritePeak(Database& db, const StepKey& key, Device device,
                       const std::vector<PeakPart>& parts);
// Empty for a step of which no event arrived, or whose detail has been thinned out.
absl::StatusOr<std::vector<PeakPart>> ReadPeak(Database& db, const StepKey& key, Device device,
                                               SiteId site_count);

absl::Status WriteSegment(Database& db, const StepKey& key, uint32_t number,
                          const Segment& segment);
absl::StatusOr<std::vector<Segment>> ReadSegments(Database& db, const StepKey& key,
                                                  SiteId site_count);
absl::StatusOr<int64_t> CountStepsWithoutSegments(Database& db, const StepFilter& filter);

}  // namespace rankmem::store
