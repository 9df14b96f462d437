#include "service/cli/views.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/model/category.h"
#include "client/transport/quoting.h"
#include "service/cli/text.h"

namespace rankmem::cli {

std::string Heading(const std::string& run, uint32_t attempt, uint64_t step) {
  return fmt::format("Run '{}'{}, step {}", transport::Printable(run),
                     attempt == 0 ? "" : fmt::format(", attempt {}", attempt), step);
}

std::string Remarks(const v1::Step& step) {
  std::vector<std::string_view> remarks;
  if (step.has_failed_allocation()) remarks.emplace_back("out of memory");
  if (!step.complete()) remarks.emplace_back("incomplete");
  if (!step.finished()) remarks.emplace_back("unfinished");
  return fmt::format("{}", fmt::join(remarks, ", "));
}

void AddCategoryColumns(std::vector<Table::Column>& columns) {
  for (const Category category : kCategories) columns.push_back({std::string(NameOf(category))});
}

void AddCategoryCells(const v1::CategoryBytes& categories, std::vector<std::string>& cells) {
  const Breakdown bytes(categories);
  for (const Category category : kCategories) {
    cells.push_back(bytes[category] == 0 ? "" : Bytes(bytes[category]));
  }
}

std::string SitesView(const google::protobuf::RepeatedPtrField<v1::Site>& sites,
                      uint64_t total_bytes, size_t top) {
  Table table({{"size"},
               {"share"},
               {"category", kLeft},
               {"line", kLeft},
               {"module", kLeft},
               {"op", kLeft},
               {"scope", kLeft}});
  size_t rows = 0;
  uint64_t rest_bytes = 0;
  for (const v1::Site& site : sites) {
    if (++rows > top) {
      rest_bytes += site.bytes();
      continue;
    }
    table.AddRow({Bytes(site.bytes()), Share(site.bytes(), total_bytes), site.category(),
                  Place(site.file(), site.line()), site.module(),
                  site.op() + (site.several_ops() ? " etc." : ""),
                  fmt::format("{}", fmt::join(site.scopes(), " > "))});
  }
  if (rows > top) {
    table.AddRow(
        {Bytes(rest_bytes), Share(rest_bytes, total_bytes), "", Count(rows - top, "more site")});
  }
  return table.ToString(2);
}

bool IsKnown(const v1::Step& step, std::string_view what) {
  return std::ranges::count(step.provenance().not_known(), what) == 0;
}

std::string ProvenanceView(const v1::Step& step) {
  if (!step.has_provenance()) return "";
  const v1::Provenance& file = step.provenance();
  std::string text = fmt::format("From a file ({}).", file.format());
  if (file.categories() == v1::CATEGORY_SOURCE_INFERRED)
    text += " Categories are inferred from its stacks.";
  if (!file.not_known().empty())
    text += fmt::format(" Not known: {}.", fmt::join(file.not_known(), ", "));
  return transport::Printable(text) + "\n";
}

std::string NoticesView(const v1::Notices& found, const std::string& prefix) {
  std::string text;
  for (const notices::Notice& notice : notices::List(found))
    text += Paragraph(prefix + notice.text, 0);
  return text.empty() ? "" : "\n" + text;
}

std::string_view NoProblemView(const v1::Notices& found) {
  if (found.has_missing_steps())
    return "Steps are missing, and those that are stored show no problem";
  return found.has_not_ended() ? "The steps that are stored so far show no problem"
                               : "No problem was found";
}

std::string FailureView(uint32_t rank, const v1::FailedAllocation& failure) {
  if (failure.bytes() == 0) return "";
  const std::string module = failure.module().empty() ? "" : " in " + failure.module();
  return transport::Printable(fmt::format(
             "Rank {} could not get {} on {} in step {}, at {}{}, with {} in use.", rank,
             Bytes(failure.bytes()), failure.device(), failure.step(),
             Place(failure.file(), failure.line()), module, Bytes(failure.live_bytes()))) +
         "\n";
}

}  // namespace rankmem::cli
