// Works out what a request is about, and says what exists instead when that does not.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/history/find_notices.h"
#include "aggregator/history/history.h"

namespace rankmem::query {

// What a request names. Each request has some of these fields.
struct Wanted {
  std::string run{};
  std::optional<uint32_t> attempt{};
  std::optional<uint32_t> rank{};
  std::optional<uint64_t> step{};
  std::string device{};
};

template <typename Request>
Wanted WantedBy(const Request& request) {
  Wanted wanted{.run = request.run()};
  if (request.has_attempt()) wanted.attempt = request.attempt();
  if constexpr (requires { request.has_rank(); }) {
    if (request.has_rank()) wanted.rank = request.rank();
  }
  if constexpr (requires { request.has_step(); }) {
    if (request.has_step()) wanted.step = request.step();
  }
  if constexpr (requires { request.device(); }) wanted.device = request.device();
  return wanted;
}

struct Selection {
  Attempt attempt;
  std::vector<history::RankRecord> ranks;
  DeviceRange devices;  // those named; else the GPUs, if the run has any; else the CPU
  v1::Notices notices;  // for the response
};

// Checks the run, the attempt, the rank and the device.
absl::StatusOr<Selection> Select(history::Reader& history, const Wanted& wanted);

// Of the rows that `wanted` leaves open, the one with the highest peak. If no device is named
// and the step has no GPU, it moves the selection to the CPU.
absl::StatusOr<history::StepRecord> SelectPeak(history::Reader& history, Selection& selection,
                                               const Wanted& wanted);

// The error for a step that has only its summary.
absl::Status DetailIsGone(const history::StepRecord& row);
// What the row's peak consisted of, or that error.
absl::StatusOr<std::vector<PeakPart>> PartsOf(history::Reader& history,
                                              const history::StepRecord& row,
                                              const SiteTable& sites);

// The row of each rank's fullest device in one step.
absl::StatusOr<std::vector<history::StepRecord>> SelectRanks(history::Reader& history,
                                                             const Selection& selection,
                                                             uint64_t step);

}  // namespace rankmem::query
