#include <algorithm>
#include <cstdlib>
#include <map>
#include <ranges>
#include <set>

#include "aggregator/model/largest.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/paging.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

struct Peak {
  v1::Step step;
  std::vector<v1::Site> sites;
  bool out_of_memory = false;
  v1::Notices notices;
};

absl::StatusOr<Peak> FindPeak(history::Reader& history, const Selector& selector) {
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, selector));
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  RANKMEM_ASSIGN_OR_RETURN(const auto parts, PartsOf(history, selection.peak, sites));
  const auto has_failed = [](const history::RankRecord& rank) {
    return RanOutOfMemory(rank.description);
  };
  return Peak{selection.peak.summary, GroupBySite(parts, sites),
              std::ranges::any_of(selection.ranks, has_failed), selection.notices};
}

// Returns the files that have sites in `peak` and none in `other`.
std::set<std::string> FilesOnlyIn(const Peak& peak, const Peak& other) {
  std::set<std::string> files;
  for (const v1::Site& site : peak.sites) files.insert(site.file());
  for (const v1::Site& site : other.sites) files.erase(site.file());
  return files;
}

// Counts the components that two paths have in common at their ends.
int64_t SharedTail(const std::string& a, const std::string& b) {
  const std::string rooted_a = "/" + a;
  const std::string rooted_b = "/" + b;
  const auto differing =
      std::ranges::mismatch(std::views::reverse(rooted_a), std::views::reverse(rooted_b));
  return std::count(rooted_a.rbegin(), differing.in1, '/');
}

// CI checks each version out into another folder. A file that only the old run has takes the name
// of the most similar one that only the new run has, if they share at least their own name.
void FollowMovedFiles(Peak& before, const Peak& after) {
  const std::set<std::string> candidates = FilesOnlyIn(after, before);
  if (candidates.empty()) return;
  std::map<std::string, std::string> new_names;
  for (const std::string& file : FilesOnlyIn(before, after)) {
    const auto likeness = [&](const std::string& candidate) { return SharedTail(file, candidate); };
    const std::string& best = *std::ranges::max_element(candidates, {}, likeness);
    if (likeness(best) > 0) new_names[file] = best;
  }
  for (v1::Site& site : before.sites) {
    if (const auto moved = new_names.find(site.file()); moved != new_names.end())
      site.set_file(moved->second);
  }
}

using Key = std::pair<std::string, uint32_t>;

std::vector<v1::Difference> Differences(const Peak& before, const Peak& after,
                                        Key (*key_of)(const v1::Site&)) {
  std::map<Key, std::pair<uint64_t, uint64_t>> sizes;
  for (const v1::Site& site : before.sites) sizes[key_of(site)].first += site.bytes();
  for (const v1::Site& site : after.sites) sizes[key_of(site)].second += site.bytes();
  std::vector<v1::Difference> differences;
  for (const auto& [key, bytes] : sizes) {
    if (bytes.first == bytes.second) continue;
    v1::Difference& difference = differences.emplace_back();
    difference.set_name(key.first);
    difference.set_line(key.second);
    difference.set_bytes(bytes.first);
    difference.set_other_bytes(bytes.second);
    difference.set_change_bytes(static_cast<int64_t>(bytes.second - bytes.first));
  }
  return Largest(std::move(differences),
                 [](const v1::Difference& d) { return std::abs(d.change_bytes()); });
}

Key ByCategory(const v1::Site& site) { return {site.category(), 0}; }
Key ByModule(const v1::Site& site) { return {site.module(), 0}; }
Key ByLine(const v1::Site& site) { return {site.file(), site.line()}; }

}  // namespace

absl::StatusOr<v1::CompareRunsResponse> CompareRuns(history::Reader& history,
                                                    const v1::CompareRunsRequest& request) {
  Selector selector = SelectorOf(request);
  RANKMEM_ASSIGN_OR_RETURN(Peak before, FindPeak(history, selector));
  selector.run = request.other_run();
  selector.attempt.reset();
  if (request.has_other_attempt()) selector.attempt = request.other_attempt();
  RANKMEM_ASSIGN_OR_RETURN(const Peak after, FindPeak(history, selector));
  FollowMovedFiles(before, after);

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
  MoveInto(Differences(before, after, ByCategory), *response.mutable_categories());
  MoveInto(Differences(before, after, ByModule), *response.mutable_modules());
  MoveInto(Differences(before, after, ByLine), *response.mutable_lines());
  return response;
}

}  // namespace rankmem::query
