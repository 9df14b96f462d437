#include <absl/strings/ascii.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/model/category.h"
#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/output.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

std::string CategoriesView(const v1::Step& step) {
  const Breakdown bytes(step.at_peak());
  auto largest_first = kCategories;
  std::ranges::stable_sort(largest_first, std::greater(), [&](Category c) { return bytes[c]; });
  Table table({{"size"}, {"share"}, {"category", kLeft}});
  for (const Category category : largest_first) {
    if (bytes[category] == 0) break;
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
                       const std::string& noun, uint64_t total_bytes, size_t top) {
  std::vector<Table::Column> columns = {{"size"}, {"share"}, {noun, kLeft}};
  AddCategoryColumns(columns);
  Table table(std::move(columns));
  size_t rows = 0;
  uint64_t rest_bytes = 0;
  for (const v1::Group& group : groups) {
    if (++rows > top) {
      rest_bytes += group.bytes();
      continue;
    }
    std::vector<std::string> cells = {Bytes(group.bytes()), Share(group.bytes(), total_bytes),
                                      group.name().empty() ? "(none)" : group.name()};
    AddCategoryCells(group.categories(), cells);
    table.AddRow(std::move(cells));
  }
  if (rows > top) {
    table.AddRow(
        {Bytes(rest_bytes), Share(rest_bytes, total_bytes), Count(rows - top, "more " + noun)});
  }
  return table.ToString(2);
}

}  // namespace

absl::Status Peak(const Query& query, const std::string& by, size_t top) {
  auto request = RequestFor<v1::ExplainPeakRequest>(query);
  v1::Grouping grouping = v1::GROUPING_UNSPECIFIED;
  if (v1::Grouping_Parse("GROUPING_" + absl::AsciiStrToUpper(by), &grouping))
    request.set_by(grouping);
  RANKMEM_ASSIGN_OR_RETURN(const auto response,
                           Connect(query.source).CallForAll(&Stub::ExplainPeak, request));
  if (query.json) return PrintJson(response);

  const v1::Step& step = response.step();
  const std::string remarks = Remarks(step);
  std::string text = fmt::format("{}, rank {}: the peak on {} is {}{}.\n",
                                 Heading(response.run(), step.attempt(), step.step()), step.rank(),
                                 transport::Printable(step.device()), Bytes(step.peak_bytes()),
                                 remarks.empty() ? "" : " (" + remarks + ")");
  text += ProvenanceView(step) + FailureView(step.rank(), step.failed_allocation()) +
          PhasesView(step) + "\n";
  if (grouping == v1::GROUPING_MODULE || grouping == v1::GROUPING_OP) {
    text += GroupsView(grouping == v1::GROUPING_OP ? response.ops() : response.modules(), by,
                       step.peak_bytes(), top);
  } else if (grouping == v1::GROUPING_SITE) {
    text += SitesView(response.sites(), step.peak_bytes(), top);
  } else if (grouping == v1::GROUPING_CATEGORY) {
    text += CategoriesView(step);
  } else {
    text += CategoriesView(step) + "\n" + SitesView(response.sites(), step.peak_bytes(), top);
  }
  return Print(text + NoticesView(response.notices()));
}

}  // namespace rankmem::cli
