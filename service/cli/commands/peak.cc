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
#include "service/cli/commands/tensors.h"
#include "service/cli/render/blocks.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/tensors.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

constexpr size_t kDefaultPeakRows = 15;

struct PeakFlags : Query {
  std::string by;  // a grouping, such as module; empty for both category and site
  std::string activity;
  std::optional<size_t> top;
  bool stacks = false;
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
  std::vector<Table::Column> columns = {{"size"}, {"share"}, {noun, kLeft}, {"blocks", kLeft}};
  AddCategoryColumns(columns);
  Table table(std::move(columns));
  std::vector<BlockRow> unfolded;
  for (const v1::Group& group : groups)
    unfolded.push_back({group.name(), group.bytes(), noun == "module" ? "" : group.name()});
  const std::vector<FoldedRow> rows = FoldBlocks(unfolded);
  for (const FoldedRow& row : First(rows, top)) {
    std::vector<std::string> cells = {Bytes(row.bytes), Share(row.bytes, total_bytes),
                                      row.path.empty() ? "(none)" : row.path, row.each};
    Breakdown bytes;
    for (const int member : row.members) {
      const Breakdown more(groups[member].categories());
      for (const Category category : kCategories) bytes[category] += more[category];
    }
    AddCategoryCells(bytes.ToProto(), cells, legend);
    table.AddRow(std::move(cells));
  }
  if (rows.size() > top) {
    const uint64_t rest_bytes = Sum(rows, &FoldedRow::bytes, top);
    table.AddRow({Bytes(rest_bytes), Share(rest_bytes, total_bytes),
                  Count(CountMembers(rows, top), "more " + noun)});
  }
  return table.ToString(2);
}

std::string LargestTensorsView(const v1::ExplainPeakResponse& peak, bool all_stacks,
                               Legend& legend) {
  const std::vector<v1::Tensor> rows(peak.tensors().begin(), peak.tensors().end());
  std::string text = TensorsView(rows, peak.step().peak_bytes(), legend);
  for (const v1::Tensor& row : First(rows, all_stacks ? rows.size() : 1)) text += StackView(row);
  return text;
}

absl::Status Peak(const PeakFlags& flags) {
  auto request = RequestFor<v1::ExplainPeakRequest>(flags);
  v1::Grouping grouping = v1::GROUPING_UNSPECIFIED;
  if (v1::Grouping_Parse("GROUPING_" + absl::AsciiStrToUpper(flags.by), &grouping))
    request.set_by(grouping);
  request.set_activity(flags.activity);
  if (flags.stacks) grouping = v1::GROUPING_TENSOR;
  const bool by_tensor = grouping == v1::GROUPING_TENSOR;
  const size_t top = flags.top.value_or(kDefaultPeakRows);
  rpc::QueryClient client = Connect(flags.source);
  if (by_tensor && flags.json) return PrintTensorsAsJson(client, request, flags.top);
  RANKMEM_ASSIGN_OR_RETURN(const auto response,
                           by_tensor ? ReadTensorRows(client, request, top)
                                     : client.CallForAll(&Stub::ExplainPeak, request));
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
    text += GroupsView(*groups, flags.by, step.peak_bytes(), top, legend);
  } else if (by_tensor) {
    text += LargestTensorsView(response, flags.stacks, legend);
  } else if (grouping == v1::GROUPING_SITE) {
    text += SitesView(response.sites(), step.peak_bytes(), top, legend);
  } else if (grouping == v1::GROUPING_CATEGORY) {
    text += CategoriesView(step, legend);
  } else {
    text += CategoriesView(step, legend) + NamedPartsView("model", response.models(), 2) +
            NamedPartsView("tag", response.tags(), 1) + "\n" +
            SitesView(response.sites(), step.peak_bytes(), top, legend);
  }
  return Print(text + legend.ToString() + NoticesView(response.notices()));
}

}  // namespace

void AddPeakCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("peak", "Show what was in memory at a peak, and which lines allocated it.", Peak);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kDevice, kPeakRank, kPeakStep});
  AddText(
      command, "--by", "", flags.by,
      "Group the memory by category (parameter, activation and so on), by site, by nn.Module, "
      "by operator, by model, by tag, such as the KV cache, or by tensor, with each one's shape "
      "and type (default: one table by category, and one by site). A site is where "
      "memory was allocated. It is shown as a line of your code with its module and category, "
      "so one line can have several rows.")
      ->check(CLI::IsMember({"category", "site", "module", "op", "model", "tag", "tensor"}));
  AddText(command, "--activity", "NAME", flags.activity,
          "Explain the highest peak of one activity: setup, training, generation, evaluation or "
          "saving (default: the highest peak of any).");
  AddNumber(command, "--top", flags.top,
            fmt::format("List this many of the largest sites, groups or tensors, and sum up the "
                        "rest (default {}). With --json, it limits only the tensors, which are "
                        "otherwise all listed.",
                        kDefaultPeakRows));
  command.add_flag("--stacks", flags.stacks,
                   "Print the whole stack of each listed tensor, and not only of the largest. This "
                   "implies --by tensor.");
  SetDetails(command,
             "A peak is the most memory that one rank had allocated at once during one step. By "
             "default the command explains the highest peak of the run.",
             {"rankmem peak demo", "rankmem peak demo --rank 1 --by module",
              "rankmem peak demo --by tensor --top 5"});
}

}  // namespace rankmem::cli
