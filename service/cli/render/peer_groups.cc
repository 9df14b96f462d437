#include "service/cli/render/peer_groups.h"

#include <fmt/format.h>

#include <algorithm>
#include <vector>

#include "aggregator/model/category.h"
#include "aggregator/model/words.h"
#include "service/cli/render/table.h"
#include "service/cli/render/text.h"

namespace rankmem::cli {
namespace {

constexpr size_t kMaxGroupsShown = 32;
constexpr size_t kMaxRangesWidth = 16;
// A category has a column if it is this share of some group's peak. The rest are added up.
constexpr uint64_t kPeakPerCategoryShown = 20;

std::string RanksOfGroup(const v1::PeerGroup& group) {
  const std::string ranges = Ranges(AsSpan(group.ranks()));
  return ranges.size() <= kMaxRangesWidth ? ranges : Count(group.ranks_size(), "rank");
}

std::string GroupsTable(const std::vector<const v1::PeerGroup*>& groups, Legend& legend) {
  std::vector<Table::Column> columns = {
      {"peer group", kLeft}, {"ranks", kLeft}, {"in flight"}, {"peak"}};
  std::vector<Category> shown;
  for (const Category category : kCategories) {
    const auto is_large = [&](const v1::PeerGroup* group) {
      const Breakdown bytes(group->at_peak());
      return bytes[category] > bytes.total() / kPeakPerCategoryShown;
    };
    if (std::ranges::none_of(groups, is_large)) continue;
    shown.push_back(category);
    legend.Add(category);
    columns.push_back({std::string(NameOf(category))});
  }
  columns.push_back({"the rest"});
  Table table(std::move(columns));
  for (const v1::PeerGroup* group : groups) {
    const Breakdown bytes(group->at_peak());
    std::vector<std::string> cells = {
        group->name(), RanksOfGroup(*group),
        group->has_microbatches_in_flight() ? std::to_string(group->microbatches_in_flight()) : "",
        Bytes(bytes.total())};
    uint64_t rest_bytes = bytes.total();
    for (const Category category : shown) {
      cells.push_back(Bytes(bytes[category]));
      rest_bytes -= bytes[category];
    }
    cells.push_back(rest_bytes > 0 ? Bytes(rest_bytes) : "");
    table.AddRow(std::move(cells));
  }
  return table.ToString(2);
}

std::string LimitView(const v1::CompareRanksResponse& comparison) {
  const auto& groups = comparison.peer_groups();
  const auto limiting = std::ranges::find_if(groups, &v1::PeerGroup::limits_job);
  if (limiting == groups.end()) return "";
  const bool has_failed = std::ranges::any_of(comparison.ranks(), [&](const v1::Step& rank) {
    return rank.has_failed_allocation() && !rank.failed_allocation().recovered();
  });
  std::string text = fmt::format("The job is limited by {}, which {}.", limiting->name(),
                                 has_failed ? "ran out of memory" : "has the highest peak");
  const auto holds_fewer = [&](const v1::PeerGroup& group) {
    return group.has_microbatches_in_flight() &&
           group.microbatches_in_flight() < limiting->microbatches_in_flight();
  };
  if (std::ranges::any_of(groups, holds_fewer))
    text += " Earlier stages hold more microbatches in flight.";
  return text + "\n";
}

}  // namespace

std::string PeerGroupsView(const v1::CompareRanksResponse& comparison, Legend& legend) {
  const size_t count = comparison.peer_groups_size();
  if (count < 2) return "";
  std::vector<const v1::PeerGroup*> groups;
  for (const v1::PeerGroup& group : comparison.peer_groups()) {
    if (groups.size() < kMaxGroupsShown || group.limits_job()) groups.push_back(&group);
  }
  const bool has_microbatches =
      std::ranges::any_of(groups, &v1::PeerGroup::has_microbatches_in_flight);
  std::string text = fmt::format(
      "\nRanks that do the same work are peers. Each group's {}highest peak:\n\n{}",
      has_microbatches ? "microbatches in flight and " : "", GroupsTable(groups, legend));
  if (count > groups.size())
    text += fmt::format("  `rankmem compare --json` lists {}.\n",
                        Count(count - groups.size(), "more group"));
  return text + "\n" + LimitView(comparison);
}

}  // namespace rankmem::cli
