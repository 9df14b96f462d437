// `rankmem peak` shows what was in memory at one rank's peak.

#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include "aggregator/model/activities.h"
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
  std::string by;  // a grouping, such as module; empty for both category and site
  std::string activity;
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

std::string PeaksView(std::string_view noun,
                      std::span<const std::pair<std::string_view, uint64_t>> named_peaks) {
  std::vector<std::string> peaks;
  for (const auto& [name, bytes] : named_peaks) {
    if (bytes > 0) peaks.push_back(fmt::format("{} {}", name, Bytes(bytes)));
  }
  return peaks.empty() ? "" : fmt::format("Peak by {}: {}.\n", noun, fmt::join(peaks, ", "));
}

std::string PhasesAndActivitiesView(const v1::Step& step) {
  if (!IsKnown(step, "phases")) return "";
  // A file from another tool does not say when grad mode was off.
  return PeaksView("phase", PhasesOf(step.phase_peaks())) +
         (step.has_provenance() ? "" : PeaksView("activity", ActivitiesOf(step.activity_peaks())));
}

// Returns nothing if fewer than `least` of the parts have a name.
std::string NamedPartsView(std::string_view noun,
                           const google::protobuf::RepeatedPtrField<v1::Group>& groups,
                           size_t least) {
  constexpr size_t kMost = 6;
  std::vector<std::string> parts;
  for (const v1::Group& group : First(groups, kMost)) {
    if (!group.name().empty())
      parts.push_back(transport::Printable(group.name()) + " " + Bytes(group.bytes()));
  }
  if (parts.size() < least) return "";
  if (std::cmp_greater(groups.size(), kMost)) parts.emplace_back("and more");
  return fmt::format("\nBy {}: {}.\n", noun, fmt::join(parts, ", "));
}

// Returns null for a grouping whose parts are not groups.
const google::protobuf::RepeatedPtrField<v1::Group>* GroupsOf(const v1::ExplainPeakResponse& peak,
                                                              v1::Grouping grouping) {
  switch (grouping) {
    case v1::GROUPING_MODULE:
      return &peak.modules();
    case v1::GROUPING_OP:
      return &peak.ops();
    case v1::GROUPING_MODEL:
      return &peak.models();
    case v1::GROUPING_TAG:
      return &peak.tags();
    default:
      return nullptr;
  }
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
  request.set_activity(flags.activity);
  RANKMEM_ASSIGN_OR_RETURN(const auto response,
                           Connect(flags.source).CallForAll(&Stub::ExplainPeak, request));
  if (flags.json) return PrintJson(response);

  const v1::Step& step = response.step();
  std::string text = fmt::format("{}, rank {}: the peak{} on {} is {}{}.\n",
                                 Heading(response.run(), step.attempt(), step.step()), step.rank(),
                                 flags.activity.empty() ? "" : " of " + flags.activity,
                                 transport::Printable(step.device()), Bytes(step.peak_bytes()),
                                 RemarksInParentheses(step));
  text += ProvenanceView(step) + FailureView(step.rank(), step.failed_allocation()) +
          PhasesAndActivitiesView(step) + "\n";
  Legend legend;
  if (const auto* groups = GroupsOf(response, grouping)) {
    text += GroupsView(*groups, flags.by, step.peak_bytes(), flags.top, legend);
  } else if (grouping == v1::GROUPING_SITE) {
    text += SitesView(response.sites(), step.peak_bytes(), flags.top, legend);
  } else if (grouping == v1::GROUPING_CATEGORY) {
    text += CategoriesView(step, legend);
  } else {
    text += CategoriesView(step, legend) + NamedPartsView("model", response.models(), 2) +
            NamedPartsView("tag", response.tags(), 1) + "\n" +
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
          "by operator, by model, or by tag, such as the KV cache (default: one table by category, "
          "and one by site). A site is where "
          "memory was allocated. It is shown as a line of your code with its module and category, "
          "so one line can have several rows.")
      ->check(CLI::IsMember({"category", "site", "module", "op", "model", "tag"}));
  AddText(command, "--activity", "NAME", flags.activity,
          "Explain the highest peak of one activity: setup, training, generation, evaluation or "
          "saving (default: the highest peak of any).");
  AddNumber(command, "--top", flags.top,
            fmt::format("List this many of the largest sites or groups, and sum up the "
                        "rest (default {}).",
                        flags.top));
  SetDetails(command,
             "A peak is the most memory that one rank had allocated at once during one step. By "
             "default the command explains the highest peak of the run.",
             {"rankmem peak demo", "rankmem peak demo --rank 1 --by module"});
}

}  // namespace rankmem::cli
