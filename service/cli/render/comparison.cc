#include "service/cli/render/comparison.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "aggregator/model/category.h"
#include "aggregator/model/endings.h"
#include "client/transport/quoting.h"
#include "service/cli/render/peer_groups.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

constexpr int kMaxRanksSideBySide = 6;
constexpr int kMaxOutliersShown = 4;
constexpr size_t kSitesPerOutlier = 5;
constexpr size_t kMaxWarningsShown = 8;
// The merged timeline reads every event of the step on every rank, so beyond this it is left to
// `rankmem timeline`.
constexpr int kMaxRanksToMerge = 256;

// Returns all ranks of a small job, and the lowest, the median and the highest of a large one.
std::vector<const v1::Step*> RanksToShow(const v1::CompareRanksResponse& comparison) {
  std::vector<const v1::Step*> ranks;
  for (const v1::Step& rank : comparison.ranks()) ranks.push_back(&rank);
  if (comparison.ranks_size() <= kMaxRanksSideBySide) return ranks;
  std::ranges::stable_sort(ranks, {}, &v1::Step::peak_bytes);
  const auto highest = ranks.end() - (kMaxRanksSideBySide - 2);
  std::vector<const v1::Step*> shown = {
      ranks.front(), *std::min(ranks.begin() + (comparison.ranks_size() - 1) / 2, highest - 1)};
  shown.insert(shown.end(), highest, ranks.end());
  return shown;
}

std::string RanksView(const v1::CompareRanksResponse& comparison, Legend& legend) {
  const std::vector<const v1::Step*> ranks = RanksToShow(comparison);
  std::vector<Table::Column> columns = {{"", kLeft}};
  std::set<std::string> hosts;
  for (const v1::Step* rank : ranks) {
    columns.push_back({fmt::format("rank {}", rank->rank())});
    hosts.insert(rank->host());
  }
  Table table(std::move(columns));
  const auto add_row = [&](std::string_view title, auto cell_of) {
    std::vector<std::string> cells = {std::string(title)};
    for (const v1::Step* rank : ranks) cells.push_back(cell_of(*rank));
    const auto blank = [](const std::string& cell) { return cell.empty() || cell == Bytes(0); };
    if (!std::all_of(cells.begin() + 1, cells.end(), blank)) table.AddRow(std::move(cells));
  };
  if (comparison.peer_groups_size() > 1)
    add_row("peer group", [](const v1::Step& rank) { return rank.peer_group(); });
  if (hosts.size() > 1) add_row("host", [](const v1::Step& rank) { return rank.host(); });
  add_row("device", [](const v1::Step& rank) { return rank.device(); });
  add_row("peak", [](const v1::Step& rank) { return Bytes(rank.peak_bytes()); });
  for (const Category category : kCategories) {
    add_row(fmt::format("  {}", NameOf(category)), [&](const v1::Step& rank) {
      const uint64_t bytes = Breakdown(rank.at_peak())[category];
      if (bytes > 0) legend.Add(category);
      return Bytes(bytes);
    });
  }
  add_row("reserved", [](const v1::Step& rank) {
    return rank.has_reserved_bytes() ? Bytes(rank.reserved_bytes()) : "";
  });
  add_row("", Remarks);
  std::string text = table.ToString(2);
  if (comparison.ranks_size() > kMaxRanksSideBySide) {
    text += fmt::format(
        "  Of {} ranks, these have the lowest, median and highest peaks. `rankmem compare --json` "
        "lists all.\n",
        comparison.ranks_size());
  }
  return text;
}

std::string JobPeakView(const v1::CompareRanksResponse& comparison, TimelineQuery get_timeline) {
  if (comparison.ranks_size() < 2 || comparison.ranks_size() > kMaxRanksToMerge) return "";
  if (!IsKnown(comparison.ranks(0), "times")) return "";
  v1::GetTimelineRequest request;
  request.set_run(comparison.run());
  request.set_attempt(comparison.attempt());
  request.set_step(comparison.step());
  request.set_device(comparison.ranks(0).device() == "cpu" ? "cpu" : "cuda");
  request.set_max_points(1);
  const auto timeline = get_timeline(request);
  if (!timeline.ok()) {
    return fmt::format("The whole job's peak is not known: {}.\n", MessageOf(timeline.status()));
  }
  std::string text =
      fmt::format("The whole job held {} at one instant", Bytes(timeline->peak().bytes()));
  if (timeline->hosts_size() > 1) {
    const v1::HostPeak& fullest = *std::ranges::max_element(
        timeline->hosts(), {}, [](const v1::HostPeak& host) { return host.peak().bytes(); });
    text += fmt::format(", and the fullest host, {}, held {}", transport::Printable(fullest.host()),
                        Bytes(fullest.peak().bytes()));
  }
  return text +
         (timeline->complete() ? ".\n" : ", but some events are missing, so this is not exact.\n");
}

std::string NoOutlierView(const v1::CompareRanksResponse& comparison) {
  if (comparison.peer_groups_size() < 2) {
    return fmt::format("No rank stands out; the highest and the lowest peak are {} apart.\n",
                       Bytes(comparison.spread().spread_bytes()));
  }
  if (comparison.peer_groups_size() == comparison.ranks_size())
    return "No rank stands out, since none has a peer to be compared with.\n";
  uint64_t spread_bytes = 0;
  for (const v1::PeerGroup& group : comparison.peer_groups())
    spread_bytes = std::max(spread_bytes, group.spread().spread_bytes());
  return fmt::format("No rank stands out; the peaks of peers are at most {} apart.\n",
                     Bytes(spread_bytes));
}

std::string OutliersView(const v1::CompareRanksResponse& comparison, Legend& legend) {
  if (comparison.ranks_size() < 2) return "";
  if (comparison.outliers().empty()) return NoOutlierView(comparison);
  std::string text;
  std::vector<uint32_t> others;
  for (int i = 0; i < comparison.outliers_size(); ++i) {
    const v1::Outlier& outlier = comparison.outliers(i);
    if (i >= kMaxOutliersShown) {
      others.push_back(outlier.rank());
      continue;
    }
    const auto peer =
        std::ranges::find(comparison.ranks(), outlier.reference_rank(), &v1::Step::rank);
    const uint64_t peer_bytes = peer == comparison.ranks().end() ? 0 : peer->peak_bytes();
    text += fmt::format(
        "\nRank {} stands out: {} ({}) more than {}rank {}.{} The difference is allocated at:\n\n",
        outlier.rank(), Bytes(outlier.excess_bytes()), Share(outlier.excess_bytes(), peer_bytes),
        comparison.peer_groups_size() > 1 ? "its peer, " : "", outlier.reference_rank(),
        outlier.cause() == "routing" ? " That is due to routing: its experts were sent more tokens."
                                     : "");
    // This is more than the excess if the rank has less at other sites.
    const uint64_t more_bytes = Sum(outlier.sites(), &v1::Site::bytes);
    text += SitesView(outlier.sites(), std::max(more_bytes, outlier.excess_bytes()),
                      kSitesPerOutlier, legend);
  }
  std::ranges::sort(others);
  if (!others.empty()) text += fmt::format("\nMore ranks that stand out: {}.\n", Ranges(others));
  return text;
}

std::string WarningsView(const v1::CompareRanksResponse& comparison) {
  std::vector<std::string> lines;
  if (const auto& ranks = comparison.ranks(); !ranks.empty() && ranks[0].has_provenance())
    lines.push_back(ProvenanceView(ranks[0]));
  for (const v1::Rank& rank : comparison.troubled_ranks()) {
    if (rank.has_failed_allocation())
      lines.push_back(FailureView(rank.rank(), rank.failed_allocation()));
  }
  for (const v1::Rank& rank : comparison.troubled_ranks()) {
    std::vector<std::string> warnings;
    if (rank.ending() == v1::ENDING_VANISHED) warnings.push_back(HowItVanished(rank));
    if (rank.ending() == v1::ENDING_REFUSED)
      warnings.emplace_back(
          "is recorded only in part, because its data was inconsistent or exceeded a limit");
    if (rank.lost_events() > 0) warnings.push_back("lost " + Count(rank.lost_events(), "event"));
    if (rank.late_start())
      warnings.emplace_back(
          "began to record late, so tensors that it allocated earlier may be missing");
    if (warnings.empty()) continue;
    lines.push_back(fmt::format("Rank {} {}.\n", rank.rank(), fmt::join(warnings, ", and ")));
  }
  if (lines.size() > kMaxWarningsShown) {
    const size_t more = lines.size() - kMaxWarningsShown;
    lines.resize(kMaxWarningsShown);
    lines.push_back(
        fmt::format("`rankmem compare --json` lists {}.\n", Count(more, "more warning")));
  }
  if (const auto& missing = comparison.missing_ranks(); !missing.empty()) {
    lines.push_back(
        fmt::format("Ranks that have not reported this step: {}.\n", Ranges(AsSpan(missing))));
  }
  return lines.empty() ? "" : fmt::format("\n{}", fmt::join(lines, ""));
}

}  // namespace

std::string ComparisonView(const v1::CompareRanksResponse& comparison, TimelineQuery get_timeline,
                           Legend& legend) {
  const std::string analysis =
      JobPeakView(comparison, get_timeline) + OutliersView(comparison, legend);
  return RanksView(comparison, legend) + PeerGroupsView(comparison, legend) +
         (analysis.empty() || analysis[0] == '\n' ? "" : "\n") + analysis +
         WarningsView(comparison);
}

}  // namespace rankmem::cli
