#include <algorithm>
#include <cstdlib>
#include <map>

#include "aggregator/model/activities.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/activity_peak.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/moved_lines.h"
#include "aggregator/query/paging.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

struct Peak {
  v1::Step step;
  std::vector<v1::Site> sites;
  LinesByFile lines;
  v1::ActivityBytes activities;
  bool out_of_memory = false;
  v1::Notices notices;
};

absl::StatusOr<Peak> FindPeak(history::Reader& history, const Selector& selector,
                              std::string_view activity) {
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, selector));
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  RANKMEM_ASSIGN_OR_RETURN(const ActivityPeak peak,
                           ReadChosenPeak(history, selector, selection, sites, activity));
  RANKMEM_ASSIGN_OR_RETURN(const auto activities, ReadActivitySizes(history, selector, selection));
  const auto has_failed = [](const history::RankRecord& rank) {
    return RanOutOfMemory(rank.description);
  };
  return Peak{peak.step,
              GroupBySite(peak.parts, sites),
              LinesOf(peak.parts, sites),
              activities,
              std::ranges::any_of(selection.ranks, has_failed),
              selection.notices};
}

v1::Difference DifferenceOf(std::string_view name, uint64_t bytes, uint64_t other_bytes) {
  v1::Difference difference;
  difference.set_name(std::string(name));
  difference.set_bytes(bytes);
  difference.set_other_bytes(other_bytes);
  difference.set_change_bytes(static_cast<int64_t>(other_bytes - bytes));
  return difference;
}

std::vector<v1::Difference> LargestChanges(std::vector<v1::Difference> differences) {
  std::erase_if(differences, [](const v1::Difference& d) { return d.change_bytes() == 0; });
  return Largest(std::move(differences),
                 [](const v1::Difference& d) { return std::abs(d.change_bytes()); });
}

std::vector<v1::Difference> ChangesBy(const std::string& (v1::Site::*name_of)() const,
                                      const Peak& before, const Peak& after) {
  std::map<std::string, std::pair<uint64_t, uint64_t>> sizes;
  for (const v1::Site& site : before.sites) sizes[(site.*name_of)()].first += site.bytes();
  for (const v1::Site& site : after.sites) sizes[(site.*name_of)()].second += site.bytes();
  std::vector<v1::Difference> differences;
  differences.reserve(sizes.size());
  for (const auto& [name, bytes] : sizes)
    differences.push_back(DifferenceOf(name, bytes.first, bytes.second));
  return LargestChanges(std::move(differences));
}

std::vector<v1::Difference> ChangesByLine(const Peak& before, const Peak& after) {
  std::vector<v1::Difference> differences;
  for (const LinePair& pair : PairLines(before.lines, after.lines)) {
    v1::Difference& difference =
        differences.emplace_back(DifferenceOf(pair.file, pair.bytes, pair.other_bytes));
    difference.set_line(pair.line);
    if (pair.other_line != pair.line) difference.set_other_line(pair.other_line);
  }
  return LargestChanges(std::move(differences));
}

std::vector<v1::Difference> PeaksByActivity(const Peak& before, const Peak& after) {
  std::vector<v1::Difference> differences;
  const auto others = ActivitiesOf(after.activities);
  for (size_t index = 0; const auto& [name, bytes] : ActivitiesOf(before.activities)) {
    const uint64_t other_bytes = others[index++].second;
    if (bytes > 0 || other_bytes > 0) differences.push_back(DifferenceOf(name, bytes, other_bytes));
  }
  return differences;
}

}  // namespace

absl::StatusOr<v1::CompareRunsResponse> CompareRuns(history::Reader& history,
                                                    const v1::CompareRunsRequest& request) {
  Selector selector = SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(const Peak before, FindPeak(history, selector, request.activity()));
  selector.run = request.other_run();
  selector.attempt.reset();
  if (request.has_other_attempt()) selector.attempt = request.other_attempt();
  RANKMEM_ASSIGN_OR_RETURN(const Peak after, FindPeak(history, selector, request.activity()));

  v1::CompareRunsResponse response;
  response.set_run(request.run());
  response.set_other_run(request.other_run());
  response.set_out_of_memory(before.out_of_memory);
  response.set_other_out_of_memory(after.out_of_memory);
  notices::Attach(before.notices, response);
  if (!notices::List(after.notices).empty()) *response.mutable_other_notices() = after.notices;
  *response.mutable_step() = before.step;
  *response.mutable_other_step() = after.step;
  response.set_change_bytes(
      static_cast<int64_t>(after.step.peak_bytes() - before.step.peak_bytes()));
  MoveInto(ChangesBy(&v1::Site::category, before, after), *response.mutable_categories());
  MoveInto(ChangesBy(&v1::Site::module, before, after), *response.mutable_modules());
  MoveInto(ChangesByLine(before, after), *response.mutable_lines());
  MoveInto(PeaksByActivity(before, after), *response.mutable_activities());
  return response;
}

}  // namespace rankmem::query
