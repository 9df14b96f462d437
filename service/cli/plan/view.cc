#include "service/cli/plan/view.h"

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <utility>
#include <vector>

#include "aggregator/model/category.h"
#include "service/cli/plan/allowances.h"
#include "service/cli/plan/verdict.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/table.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

constexpr size_t kMaxRankColumns = 8;
constexpr size_t kMaxBlindReadsShown = 12;

std::string SignedBytes(int64_t bytes) { return (bytes < 0 ? "-" : "") + Bytes(std::abs(bytes)); }

std::string SearchView(const v1::Plan& plan) {
  if (!plan.has_search()) return "";
  const v1::Search& search = plan.search();
  std::string text;
  if (!plan.has_largest()) {
    text =
        fmt::format("Not even the lowest value fits, which is {}={}.", search.name(), search.low());
  } else if (plan.largest() == search.high()) {
    text = fmt::format("The largest value that fits is {}={}, which is the end of the range.",
                       search.name(), plan.largest());
  } else {
    text = fmt::format("The largest value that fits is {}={}, and {} runs out of memory.",
                       search.name(), plan.largest(), plan.largest() + 1);
  }
  text += fmt::format(" That took {}.", Count(search.trials_size(), "trial"));
  if (search.has_bytes_per_unit()) {
    text += fmt::format(
        " Near that value, the tensors need a fixed {}, and {} for each unit of {}.",
        SignedBytes(search.fixed_bytes()), SignedBytes(search.bytes_per_unit()), search.name());
  }
  if (plan.largest() < search.high() && search.bytes_per_unit() > 0 &&
      std::cmp_greater(plan.headroom_bytes(), search.bytes_per_unit())) {
    text +=
        " By that, the tensors of the next value would fit, so it may fail from fragmentation. "
        "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may allow a larger value.";
  }
  return Paragraph(text, 0) + "\n";
}

std::string WhatIsMissing(const v1::Plan& plan) {
  if (plan.cut_short()) {
    return "It ran out of memory even on the largest GPU that can be simulated, so it needs more "
           "than the figures below.";
  }
  if (plan.missing_bytes() == 0) {
    return "On a larger GPU it needs no more than this one has. It may limit its own memory, or "
           "choose its sizes by the GPU's.";
  }
  if (plan.least_missing_bytes() == 0) {
    return fmt::format(
        "Up to {} is missing. Its tensors alone would fit, but the allocator cannot use all that "
        "it reserves. PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True may be enough.",
        Bytes(plan.missing_bytes()));
  }
  return fmt::format("At least {} is missing, and {} more would be enough.",
                     Bytes(plan.least_missing_bytes()), Bytes(plan.missing_bytes()));
}

std::string VerdictView(const v1::Plan& plan) {
  const std::string gpus =
      fmt::format("{} ({}, {}{})", Count(plan.world_size(), "simulated GPU"), plan.gpu(),
                  Bytes(plan.capacity_bytes()), plan.world_size() > 1 ? " each" : "");
  std::string text = plan.fits()
                         ? fmt::format("The job fits on {}, with {} of headroom.", gpus,
                                       Bytes(plan.headroom_bytes()))
                         : fmt::format("The job does not fit on {}. {}", gpus, WhatIsMissing(plan));
  if (plan.ranks_size() > 1)
    text += fmt::format(" Rank {} needs the most.", FullestRank(plan).rank());
  if (plan.uncertain()) text += " This answer is uncertain, for the reasons below.";
  return Paragraph(text, 0);
}

// Of many ranks, this keeps the first and the fullest.
std::vector<const v1::PlannedRank*> RanksShown(const v1::Plan& plan) {
  std::vector<const v1::PlannedRank*> ranks;
  for (const v1::PlannedRank& rank : First(plan.ranks(), kMaxRankColumns)) ranks.push_back(&rank);
  if (std::ranges::count(ranks, &FullestRank(plan)) == 0) ranks.back() = &FullestRank(plan);
  return ranks;
}

std::string BudgetView(const v1::Plan& plan, Legend& legend) {
  using Rank = const v1::PlannedRank&;
  const std::vector<const v1::PlannedRank*> ranks = RanksShown(plan);
  std::vector<Table::Column> columns = {{"", kLeft}};
  for (const auto* rank : ranks) columns.push_back({fmt::format("rank {}", rank->rank())});
  Table table(std::move(columns));
  const auto add_row = [&](const std::string& title, const std::function<std::string(Rank)>& cell) {
    std::vector<std::string> cells = {title};
    for (const auto* rank : ranks) cells.push_back(cell(*rank));
    table.AddRow(std::move(cells));
  };
  if (plan.world_size() > 1) add_row("peer group", [](Rank rank) { return rank.peer_group(); });
  add_row("tensors at the peak", [](Rank rank) { return Bytes(rank.peak_bytes()); });
  for (const Category category : kCategories) {
    const auto bytes = [&](Rank rank) { return Breakdown(rank.at_peak())[category]; };
    if (std::ranges::none_of(ranks, [&](const auto* rank) { return bytes(*rank) > 0; })) continue;
    legend.Add(category);
    add_row(fmt::format("  {}", NameOf(category)),
            [&](Rank rank) { return bytes(rank) == 0 ? "" : Bytes(bytes(rank)); });
  }
  add_row("allocator's cache",
          [](Rank rank) { return Bytes(rank.reserved_bytes() - rank.peak_bytes()); });
  add_row("allowances", [](Rank rank) { return Bytes(AllowanceBytes(rank)); });
  add_row("total", [](Rank rank) { return Bytes(rank.reserved_bytes() + AllowanceBytes(rank)); });
  const size_t others = plan.ranks_size() - ranks.size();
  return "\n" + table.ToString(2) +
         (others == 0 ? "" : fmt::format("  --json lists {}.\n", Count(others, "more rank")));
}

std::string AllowancesView(const v1::Plan& plan) {
  const v1::PlannedRank& rank = FullestRank(plan);
  Table table({{"allowance", kLeft}, {"size"}, {"source", kLeft}});
  for (const v1::Allowance& allowance : rank.allowances())
    table.AddRow({allowance.kind(), Bytes(allowance.bytes()), allowance.source()});
  std::string text = fmt::format(
      "\nThe tensors and the cache are computed. The allowances{} are assumed:\n\n{}",
      plan.ranks_size() > 1 ? fmt::format(" of rank {}", rank.rank()) : "", table.ToString(2));
  if (!plan.depends_on_allowances()) return text;
  return text + "\n" +
         Paragraph(fmt::format("The verdict depends on the allowances: {}. --allowances-from RUN "
                               "takes them from a run on real GPUs.",
                               plan.fits() ? "the job may not fit if they are twice as large"
                                           : "without them, the tensors would fit"),
                   0);
}

std::string SavingsView(const v1::Plan& plan) {
  std::string text;
  for (const v1::Finding& saving : plan.savings()) {
    const bool suffices = std::ranges::count(plan.sufficient_savings(), saving.kind()) > 0;
    text += "\n" + Paragraph(fmt::format("Saving: {}{}", Headline(saving),
                                         suffices ? ", which would make the job fit" : ""),
                             0);
    text += Paragraph(saving.summary(), 2) + Paragraph("Advice: " + saving.advice(), 2);
  }
  if (plan.fits() || !plan.sufficient_savings().empty()) return text;
  return text + "\n" +
         Paragraph(fmt::format("{} Use a smaller batch, which --search can find, or shard the "
                               "model over more GPUs.",
                               plan.savings().empty() ? "No saving was found."
                                                      : "No saving is sure to be enough alone."),
                   0);
}

std::string LineOfRead(const v1::BlindRead& read) {
  const bool is_installed = read.file().find("-packages/") != std::string::npos;
  return is_installed ? LibraryLine(read.file(), read.line())
                      : SourceLine(read.file(), read.line());
}

std::string DoubtsView(const v1::Plan& plan) {
  std::string text;
  if (!plan.blind_reads().empty()) {
    Table table({{"line", kLeft}, {"function", kLeft}, {"read", kLeft}});
    for (const v1::BlindRead& read : First(plan.blind_reads(), kMaxBlindReadsShown))
      table.AddRow({LineOfRead(read), read.function(), read.what()});
    if (const size_t count = plan.blind_reads_size(); count > kMaxBlindReadsShown)
      table.AddRow({Count(count - kMaxBlindReadsShown, "more line")});
    text = "\n" +
           Paragraph(
               "These lines read values that no kernel computed (blind reads), and the "
               "values can change sizes. A real job may need more memory, or less:",
               0) +
           "\n" + table.ToString(2);
  }
  text += '\n';
  for (const std::string& caveat : plan.caveats()) text += Paragraph(caveat, 0);
  return text;
}

}  // namespace

std::string PlanView(const v1::Plan& plan) {
  Legend legend;
  const std::string budget = BudgetView(plan, legend);
  return "\n" + SearchView(plan) + VerdictView(plan) + budget + legend.ToString() +
         AllowancesView(plan) + SavingsView(plan) + DoubtsView(plan) + NoticesView(plan.notices());
}

}  // namespace rankmem::cli
