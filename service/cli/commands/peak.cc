// `rankmem peak` shows what was in memory at one rank's peak.

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "aggregator/model/category.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct PeakFlags : Query {
  std::string by;  // category, site, module or op; empty for both category and site
  size_t top = 15;
};

std::string CategoriesView(const v1::Step& step, Legend& legend) {
  const Breakdown bytes(step.at_peak());
  const auto largest_first = Largest(std::vector(kCategories.begin(), kCategories.end()),
                                     [&](Category category) { return bytes[category]; });
  Table table({{"size"}, {"share"}, {"category", kLeft}});
  for (const Category category : largest_first) {
    if (bytes[category] == 0) break;
    legend.Add(category);
    table.AddRow({Bytes(bytes[category]), Share(bytes[category], step.peak_bytes()),
                  std::string(NameOf(category))});
  }
  return table.ToString(2);
}

std::string PhasesView(const v1::Step& step) {
  if (!IsKnown(step, "phases")) return "";
  std::vector<std::string> peaks;
  for (const auto& [phase, bytes] : PhasesOf(step.phase_peaks())) {
    if (bytes > 0) peaks.push_back(fmt::format("{} {}", phase, Bytes(bytes)));
  }
  return peaks.empty() ? "" : fmt::format("Peak by phase: {}.\n", fmt::join(peaks, ", "));
}

std::string GroupsView(const google::protobuf::RepeatedPtrField<v1::Group>& groups,
                       const std::string& noun, uint64_t total_bytes, size_t top, Legend& legend) {
  std::vector<Table::Column> columns = {{"size"}, {"share"}, {noun, kLeft}};
  AddCategoryColumns(columns);
  Table table(std::move(columns));
  for (const v1::Group& group : First(groups, top)) {
    std::vector<std::string> cells = {Bytes(group.bytes()), Share(group.bytes(), total_bytes),
                                      group.name().empty() ? "(none)" : group.name()};
    AddCategoryCells(group.categories(), cells, legend);
    table.AddRow(std::move(cells));
  }
  if (const size_t rows = groups.size(); rows > top) {
    const uint64_t rest_bytes = Sum(groups, &v1::Group::bytes, top);
    table.AddRow(
        {Bytes(rest_bytes), Share(rest_bytes, total_bytes), Count(rows - top, "more " + noun)});
  }
  return table.ToString(2);
}

absl::Status Peak(const PeakFlags& flags) {
  auto request = RequestFor<v1::ExplainPeakRequest>(flags);
  v1::Grouping grouping = v1::GROUPING_UNSPECIFIED;
  if (v1::Grouping_Parse("GROUPING_" + absl::AsciiStrToUpper(flags.by), &grouping))
    request.set_by(grouping);
  RANKMEM_ASSIGN_OR_RETURN(const auto response,
                           Connect(flags.source).CallForAll(&Stub::ExplainPeak, request));
  if (flags.json) return PrintJson(response);

  const v1::Step& step = response.step();
  std::string text = fmt::format("{}, rank {}: the peak on {} is {}{}.\n",
                                 Heading(response.run(), step.attempt(), step.step()), step.rank(),
                                 transport::Printable(step.device()), Bytes(step.peak_bytes()),
                                 RemarksInParentheses(step));
  text += ProvenanceView(step) + FailureView(step.rank(), step.failed_allocation()) +
          PhasesView(step) + "\n";
  Legend legend;
  if (grouping == v1::GROUPING_MODULE || grouping == v1::GROUPING_OP) {
    text += GroupsView(grouping == v1::GROUPING_OP ? response.ops() : response.modules(), flags.by,
                       step.peak_bytes(), flags.top, legend);
  } else if (grouping == v1::GROUPING_SITE) {
    text += SitesView(response.sites(), step.peak_bytes(), flags.top, legend);
  } else if (grouping == v1::GROUPING_CATEGORY) {
    text += CategoriesView(step, legend);
  } else {
    text += CategoriesView(step, legend) + "\n" +
            SitesView(response.sites(), step.peak_bytes(), flags.top, legend);
  }
  return Print(text + legend.ToString() + NoticesView(response.notices()));
}

}  // namespace

void AddPeakCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("peak", "Show what was in memory at a peak, and which lines allocated it.", Peak);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kDevice, kPeakRank, kPeakStep});
  AddText(command, "--by", "", flags.by,
          "Group the memory by category (parameter, activation and so on), by site, by nn.Module, "
          "or by operator (default: one table by category, and one by site). A site is where "
          "memory was allocated. It is shown as a line of your code with its module and category, "
          "so one line can have several rows.")
      ->check(CLI::IsMember({"category", "site", "module", "op"}));
  AddNumber(command, "--top", flags.top,
            fmt::format("List this many of the largest sites, modules or operators, and sum up the "
                        "rest (default {}).",
                        flags.top));
  SetDetails(command,
             "A peak is the most memory that one rank had allocated at once during one step. By "
             "default the command explains the highest peak of the run.",
             {"rankmem peak demo", "rankmem peak demo --rank 1 --by module"});
}

}  // namespace rankmem::cli
