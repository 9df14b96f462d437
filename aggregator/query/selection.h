// A request may leave out the attempt, the rank, the step or the device. These functions fill in
// the defaults and look the result up in the history. If something does not exist, their error says
// what exists instead. They keep no state, and run on the thread of the query that calls them.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/history/find_notices.h"
#include "aggregator/history/history.h"
#include "aggregator/model/peer_groups.h"

namespace rankmem::query {

// A Selector has the fields that a request names. Each kind of request has some of them.
struct Selector {
  std::string run{};
  std::optional<uint32_t> attempt{};
  std::optional<uint32_t> rank{};
  std::optional<uint64_t> step{};
  std::string device{};
};

template <typename Request>
Selector SelectorOf(const Request& request) {
  Selector selector{.run = request.run()};
  if (request.has_attempt()) selector.attempt = request.attempt();
  if constexpr (requires { request.has_rank(); }) {
    if (request.has_rank()) selector.rank = request.rank();
  }
  if constexpr (requires { request.has_step(); }) {
    if (request.has_step()) selector.step = request.step();
  }
  if constexpr (requires { request.device(); }) selector.device = request.device();
  return selector;
}

// A Selection is the attempt and the devices that a request is about.
struct Selection {
  Attempt attempt;
  std::vector<history::RankRecord> ranks;
  DeviceRange devices;  // those named; else the GPUs, if the run has any; else the CPU
  v1::Notices notices;  // for the response
};

// Looks up the run and the attempt, and checks the rank and the device.
absl::StatusOr<Selection> Select(history::Reader& history, const Selector& selector);

PeerGroups PeersOf(const Selection& selection);
// Returns the rank's placement, which is empty if it has stated none.
const v1::Placement& PlacementOf(const Selection& selection, uint32_t rank);

// Returns whether a rank of a Selection has failed to allocate, and has not trained on afterwards.
inline bool RanOutOfMemory(const v1::Rank& rank) {
  return rank.has_failed_allocation() && !rank.failed_allocation().recovered();
}

struct PeakSelection : Selection {
  history::StepRecord peak;
};

// Does the same, and finds the record with the highest peak among those that match `selector`. If
// no device is named and the step has no GPU, the selected device is the CPU.
absl::StatusOr<PeakSelection> SelectPeak(history::Reader& history, const Selector& selector);

// Returns the NotFoundError for a step of which only the summary is stored.
absl::Status MissingDetailError(const history::StepRecord& row);
// Returns what the record's peak consisted of, or that error.
absl::StatusOr<std::vector<PeakPart>> PartsOf(history::Reader& history,
                                              const history::StepRecord& row,
                                              const SiteTable& sites);

}  // namespace rankmem::query
