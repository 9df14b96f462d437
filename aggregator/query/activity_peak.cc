#include "aggregator/query/activity_peak.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "aggregator/analysis/summarize.h"
#include "aggregator/model/activities.h"
#include "aggregator/model/parts.h"
#include "aggregator/model/status_macros.h"

namespace rankmem::query {
namespace {

absl::StatusOr<Activity> ParseActivity(std::string_view name) {
  const auto all = ActivitiesOf({});
  const auto names = std::views::keys(all);
  if (const auto found = std::ranges::find(names, name); found != names.end())
    return static_cast<Activity>(found - names.begin());
  return absl::InvalidArgumentError(
      fmt::format("'{}' is no activity; choose one of {}", name, fmt::join(names, ", ")));
}

uint64_t BytesOfActivity(const v1::ActivityBytes& peaks, Activity activity) {
  return ActivitiesOf(peaks)[static_cast<size_t>(activity)].second;
}

const v1::ActivityBytes& SizesOfRank(const history::RankRecord& row, const Selection& selection) {
  return selection.devices.contains(kCpu) ? row.description.cpu_activity_peaks()
                                          : row.description.gpu_activity_peaks();
}

history::StepFilter FilterOf(const Selector& selector, const Selection& selection) {
  return {selection.attempt.id, selector.step.value_or(0),
          selector.step.value_or(history::kLastStep), selector.rank, selection.devices};
}

// A rank's own figures are those of all its steps, and of all its GPUs.
bool RanksHaveTheSizes(const Selector& selector, const Selection& selection) {
  const DeviceRange& devices = selection.devices;
  return !selector.step && (devices.contains(kCpu) || devices.first != devices.last);
}

// This reads the summaries of one step, one rank or one GPU, and never of the whole run.
absl::StatusOr<std::vector<history::StepRecord>> ReadCandidates(history::Reader& history,
                                                                const Selector& selector,
                                                                const Selection& selection,
                                                                Activity activity) {
  history::StepFilter filter = FilterOf(selector, selection);
  const auto highest = std::ranges::max_element(selection.ranks, {}, [&](const auto& row) {
    return BytesOfActivity(SizesOfRank(row, selection), activity);
  });
  if (!selector.rank && RanksHaveTheSizes(selector, selection) && highest != selection.ranks.end())
    filter.rank = highest->description.rank();
  return history.ReadSteps(filter);
}

}  // namespace

absl::StatusOr<ActivityPeak> ReadActivityPeak(history::Reader& history, const Selector& selector,
                                              const Selection& selection, const SiteTable& sites,
                                              std::string_view activity) {
  RANKMEM_ASSIGN_OR_RETURN(const Activity wanted, ParseActivity(activity));
  RANKMEM_ASSIGN_OR_RETURN(const auto rows, ReadCandidates(history, selector, selection, wanted));
  const auto bytes_of = [&](const history::StepRecord& row) {
    return BytesOfActivity(row.summary.activity_peaks(), wanted);
  };
  const auto row = std::ranges::max_element(rows, {}, bytes_of);
  if (row == rows.end() || bytes_of(*row) == 0) {
    return absl::NotFoundError(
        fmt::format("none of the chosen steps of run '{}' has allocated memory on that device for "
                    "the activity {}; `rankmem peak` shows the activities of a step",
                    selector.run, activity));
  }

  RANKMEM_ASSIGN_OR_RETURN(const auto chunks, history.ReadGroupedChunks(row->key, sites.size()));
  SiteTraitsTable traits(sites);
  traits.Update();
  for (size_t index = 0; index < chunks.size(); ++index) {
    const Chunk& chunk = chunks[index];
    const Moment moment = FindActivityPeak(chunk, traits, row->device, wanted);
    if (moment.bytes < bytes_of(*row)) continue;
    ActivityPeak peak{row->summary, PartsAfter(chunk, moment.events_before, row->device), *row,
                      index, moment.events_before};
    peak.step.set_peak_bytes(moment.bytes);
    peak.step.set_peak_time_ns(chunk.events[moment.events_before - 1].time_ns +
                               row->clock_offset_ns);
    *peak.step.mutable_at_peak() = BreakdownOf(peak.parts).ToProto();
    return peak;
  }
  return MissingDetailError(*row);
}

absl::StatusOr<ActivityPeak> ReadChosenPeak(history::Reader& history, const Selector& selector,
                                            const PeakSelection& selection, const SiteTable& sites,
                                            std::string_view activity) {
  if (!activity.empty()) return ReadActivityPeak(history, selector, selection, sites, activity);
  RANKMEM_ASSIGN_OR_RETURN(auto parts, PartsOf(history, selection.peak, sites));
  return ActivityPeak{selection.peak.summary, std::move(parts)};
}

absl::StatusOr<v1::ActivityBytes> ReadActivitySizes(history::Reader& history,
                                                    const Selector& selector,
                                                    const Selection& selection) {
  v1::ActivityBytes sizes;
  // A file from another tool does not say when grad mode was off.
  const auto is_imported = [](const auto& row) { return row.description.has_provenance(); };
  if (std::ranges::any_of(selection.ranks, is_imported)) return sizes;
  if (RanksHaveTheSizes(selector, selection)) {
    for (const history::RankRecord& row : selection.ranks) {
      if (!selector.rank || row.description.rank() == *selector.rank)
        KeepHighest(SizesOfRank(row, selection), sizes);
    }
    return sizes;
  }
  RANKMEM_ASSIGN_OR_RETURN(const auto rows, history.ReadSteps(FilterOf(selector, selection)));
  for (const history::StepRecord& row : rows) KeepHighest(row.summary.activity_peaks(), sizes);
  return sizes;
}

}  // namespace rankmem::query
