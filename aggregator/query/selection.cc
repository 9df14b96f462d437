#include "aggregator/query/selection.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "aggregator/model/status_macros.h"

namespace rankmem::query {
namespace {

absl::Status NoSuchAttempt(history::Reader& history, const Selector& selector) {
  RANKMEM_ASSIGN_OR_RETURN(const auto latest, history.FindAttempt(selector.run, std::nullopt));
  if (latest) {
    return absl::NotFoundError(fmt::format("run '{}' has no attempt {}; its latest attempt is {}",
                                           selector.run, selector.attempt.value_or(0),
                                           latest->number));
  }
  RANKMEM_ASSIGN_OR_RETURN(const auto recent, history.LatestAttempts(INT64_MAX, 3));
  if (recent.empty()) {
    return absl::NotFoundError(fmt::format(
        "there is no run '{}', and no other run is stored yet; record one with `rankmem run`",
        selector.run));
  }
  std::vector<std::string> names;
  names.reserve(recent.size());
  for (const Attempt& attempt : recent) names.push_back("'" + attempt.run_name + "'");
  return absl::NotFoundError(
      fmt::format("there is no run '{}'; `rankmem runs` lists them (latest: {})", selector.run,
                  fmt::join(names, ", ")));
}

// The thing asked for may be absent because steps are missing, so the error includes the run's
// notices.
absl::Status NotFoundWithNotices(std::string message, const v1::Notices& found) {
  const char* separator = ". ";
  for (const notices::Notice& notice : notices::List(found))
    message += std::exchange(separator, " ") + notice.text;
  return absl::NotFoundError(message);
}

// A step's own events may not show that the rank went on after a failure, and an older release has
// not recorded it. A later step shows it. The last step of an imported file always counts as
// finished.
void NoteRecovery(history::RankRecord& row) {
  v1::Rank& rank = row.description;
  if (rank.has_failed_allocation() &&
      row.steps > rank.failed_allocation().step() + (rank.has_provenance() ? 1 : 0))
    rank.mutable_failed_allocation()->set_recovered(true);
}

}  // namespace

absl::StatusOr<Selection> Select(history::Reader& history, const Selector& selector) {
  RANKMEM_ASSIGN_OR_RETURN(DeviceRange devices, ParseDevices(selector.device));
  RANKMEM_ASSIGN_OR_RETURN(const auto attempt, history.FindAttempt(selector.run, selector.attempt));
  if (!attempt) return NoSuchAttempt(history, selector);
  RANKMEM_ASSIGN_OR_RETURN(std::vector<history::RankRecord> ranks, history.ReadRanks(attempt->id));
  std::ranges::for_each(ranks, NoteRecovery);
  RANKMEM_ASSIGN_OR_RETURN(v1::Notices found, FindNotices(history, *attempt, ranks));

  const auto is_selected = [&](const history::RankRecord& row) {
    return !selector.rank || row.description.rank() == *selector.rank;
  };
  if (selector.rank && std::ranges::none_of(ranks, is_selected)) {
    return NotFoundWithNotices(
        fmt::format("rank {} has sent no data to run '{}', whose ranks are 0 to {}", *selector.rank,
                    selector.run, attempt->world_size - 1),
        found);
  }
  if (selector.device.empty()) {
    const bool has_gpu = std::ranges::any_of(ranks, [&](const history::RankRecord& row) {
      return is_selected(row) && row.gpu_peak_bytes > 0;
    });
    devices = has_gpu ? kAllGpus : DeviceRange{kCpu, kCpu};
  }
  return Selection{*attempt, std::move(ranks), devices, std::move(found)};
}

PeerGroups PeersOf(const Selection& selection) {
  std::vector<PlacedRank> ranks;
  for (const history::RankRecord& row : selection.ranks) {
    const v1::Rank& rank = row.description;
    ranks.push_back({rank.rank(), rank.has_placement() ? &rank.placement() : nullptr});
  }
  return PeerGroups(ranks);
}

const v1::Placement& PlacementOf(const Selection& selection, uint32_t rank) {
  const auto number = [](const history::RankRecord& row) { return row.description.rank(); };
  const auto found = std::ranges::equal_range(selection.ranks, rank, {}, number);
  return found.empty() ? v1::Placement::default_instance() : found.front().description.placement();
}

absl::StatusOr<PeakSelection> SelectPeak(history::Reader& history, const Selector& selector) {
  RANKMEM_ASSIGN_OR_RETURN(Selection selection, Select(history, selector));
  history::StepFilter filter{selection.attempt.id, selector.step.value_or(0),
                             selector.step.value_or(history::kLastStep), selector.rank,
                             selection.devices};
  RANKMEM_ASSIGN_OR_RETURN(auto highest, history.ReadHighestSteps(filter, 1));
  if (highest.empty() && selector.device.empty()) {  // a step from before the GPU was first used
    filter.devices = selection.devices = {kCpu, kCpu};
    RANKMEM_ASSIGN_OR_RETURN(highest, history.ReadHighestSteps(filter, 1));
  }
  if (!highest.empty()) return PeakSelection{std::move(selection), std::move(highest[0])};
  return NotFoundWithNotices(
      fmt::format("run '{}' has no step{}{}{}{}; `rankmem steps` lists the stored steps",
                  selector.run, selector.step ? fmt::format(" {}", *selector.step) : "",
                  selector.rank ? fmt::format(" of rank {}", *selector.rank) : "",
                  selector.device.empty() ? "" : " on ", selector.device),
      selection.notices);
}

absl::Status MissingDetailError(const history::StepRecord& row) {
  return absl::NotFoundError(
      fmt::format("the detail of step {} of rank {} has been deleted to save disk space, or never "
                  "arrived; `rankmem steps` still shows the step's peak by category",
                  row.key.step, row.key.rank));
}

absl::StatusOr<std::vector<PeakPart>> PartsOf(history::Reader& history,
                                              const history::StepRecord& row,
                                              const SiteTable& sites) {
  auto parts = history.ReadPeak(row.key, row.device, sites.size());
  if (parts.ok() && parts->empty() && row.summary.peak_bytes() > 0) return MissingDetailError(row);
  return parts;
}

}  // namespace rankmem::query
