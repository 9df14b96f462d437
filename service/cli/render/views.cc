#include "service/cli/render/views.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

#include "aggregator/model/category.h"
#include "client/transport/quoting.h"
#include "service/cli/render/blocks.h"
#include "service/cli/render/tensors.h"
#include "service/cli/render/text.h"

namespace rankmem::cli {
namespace {

constexpr size_t kSitesOfAProblem = 5;
constexpr size_t kTensorsOfAFinding = 3;

// Without their shapes, the tensors would say little more than the sites.
std::string ExamplesView(const v1::Finding& finding, Legend& legend) {
  std::vector<v1::Tensor> examples;
  for (const v1::Tensor& tensor : First(finding.tensors(), kTensorsOfAFinding))
    examples.push_back(tensor);
  const auto has_shape = [](const v1::Tensor& tensor) { return !tensor.dtype().empty(); };
  if (std::ranges::none_of(examples, has_shape)) return "";
  return "\n  The largest tensors from these lines:\n" +
         TensorsView(examples, std::nullopt, legend);
}

std::string FindingView(const v1::Finding& finding, const std::string& title, size_t top,
                        Legend& legend, const v1::Finding* before = nullptr) {
  std::string text = "\n" + Paragraph(title, 0) + Paragraph(finding.summary(), 2);
  for (const std::string& holder : finding.holders()) text += Paragraph("Held by: " + holder, 2);
  // The cause of a failure is a finding too, with the same lines.
  if (before && before->kind() == "out_of_memory" && before->cause() == finding.kind() &&
      before->advice() == finding.advice())
    return text + Paragraph("Advice: as above.", 2);
  if (!finding.advice().empty()) text += Paragraph("Advice: " + finding.advice(), 2);
  if (top == 0 || finding.sites().empty()) return text;
  return text + "\n" +
         SitesView(finding.sites(), Sum(finding.sites(), &v1::Site::bytes), top, legend) +
         ExamplesView(finding, legend);
}

std::vector<FoldedRow> FoldSites(const google::protobuf::RepeatedPtrField<v1::Site>& sites) {
  std::vector<BlockRow> rows;
  for (const v1::Site& site : sites) {
    rows.push_back(
        {site.module(), site.bytes(),
         fmt::format("{}\n{}\n{}:{}\n{}:{}", site.category(), site.tag(), site.file(), site.line(),
                     site.library_frame().file(), site.library_frame().line())});
  }
  return FoldBlocks(rows);
}

}  // namespace

std::string QuotedRun(const std::string& run, uint32_t attempt) {
  return fmt::format("'{}'{}", transport::Printable(run),
                     attempt == 0 ? "" : fmt::format(", attempt {}", attempt));
}

std::string Heading(const std::string& run, uint32_t attempt, uint64_t step) {
  return fmt::format("Run {}, step {}", QuotedRun(run, attempt), step);
}

std::string Remarks(const v1::Step& step) {
  std::vector<std::string_view> remarks;
  if (step.has_failed_allocation())
    remarks.emplace_back(step.failed_allocation().recovered() ? "survived a failed allocation"
                                                              : "out of memory");
  if (!step.complete()) remarks.emplace_back("incomplete");
  if (!step.finished()) remarks.emplace_back("unfinished");
  return fmt::format("{}", fmt::join(remarks, ", "));
}

std::string RemarksInParentheses(const v1::Step& step) {
  const std::string remarks = Remarks(step);
  return remarks.empty() ? "" : " (" + remarks + ")";
}

void AddCategoryColumns(std::vector<Table::Column>& columns) {
  for (const Category category : kCategories) columns.push_back({std::string(NameOf(category))});
}

void AddCategoryCells(const v1::CategoryBytes& categories, std::vector<std::string>& cells,
                      Legend& legend) {
  const Breakdown bytes(categories);
  for (const Category category : kCategories) {
    cells.push_back(bytes[category] == 0 ? "" : Bytes(bytes[category]));
    if (bytes[category] > 0) legend.Add(category);
  }
}

std::string SitesView(const google::protobuf::RepeatedPtrField<v1::Site>& sites,
                      uint64_t total_bytes, size_t top, Legend& legend) {
  Table table({{"free memory split"},
               {"size"},
               {"share"},
               {"category", kLeft},
               {"tag", kLeft},
               {"line", kLeft},
               {"library line", kLeft},
               {"module", kLeft},
               {"blocks", kLeft},
               {"op", kLeft},
               {"scope", kLeft}});
  const std::vector<FoldedRow> rows = FoldSites(sites);
  for (const FoldedRow& row : First(rows, top)) {
    const v1::Site& site = sites[row.members[0]];
    const bool several_ops = std::ranges::any_of(row.members, [&](int member) {
      return sites[member].several_ops() || sites[member].op() != site.op();
    });
    const bool has_size = row.bytes > 0;  // A finding may name a line to change that has no memory.
    legend.AddByName(site.category());
    table.AddRow({site.has_split_free_bytes() ? Bytes(site.split_free_bytes()) : "",
                  has_size ? Bytes(row.bytes) : "", has_size ? Share(row.bytes, total_bytes) : "",
                  site.category(), site.tag(), SourceLine(site.file(), site.line()),
                  LibraryLine(site.library_frame().file(), site.library_frame().line()), row.path,
                  row.each, site.op() + (several_ops ? " etc." : ""),
                  fmt::format("{}", fmt::join(site.scopes(), " > "))});
  }
  if (rows.size() > top) {
    const uint64_t rest_bytes = Sum(rows, &FoldedRow::bytes, top);
    table.AddRow({"", Bytes(rest_bytes), Share(rest_bytes, total_bytes), "", "",
                  Count(CountMembers(rows, top), "more site")});
  }
  return table.ToString(2);
}

bool IsKnown(const v1::Step& step, std::string_view what) {
  return std::ranges::count(step.provenance().not_known(), what) == 0;
}

std::string ProvenanceView(const v1::Step& step) {
  if (!step.has_provenance()) return "";
  const v1::Provenance& file = step.provenance();
  std::string text =
      fmt::format("This step was imported from a file in the {} format.", file.format());
  if (file.categories() == v1::CATEGORY_SOURCE_INFERRED)
    text += " Categories are inferred from its stack traces.";
  if (!file.not_known().empty())
    text += fmt::format(" The file does not contain: {}.", fmt::join(file.not_known(), ", "));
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
  if (failure.bytes() == 0 && !failure.reading().has_library()) return "";
  const std::string what = failure.reading().has_library()
                               ? "ran out of memory in " + failure.reading().library()
                               : "failed to allocate " + Bytes(failure.bytes());
  const std::string module = failure.module().empty() ? "" : " in " + failure.module();
  return transport::Printable(fmt::format(
             "Rank {} {} on {} in step {}, at {}{}, with {} in use.{}", rank, what,
             failure.device(), failure.step(), SourceLine(failure.file(), failure.line()), module,
             Bytes(failure.live_bytes()),
             failure.recovered() ? " It survived, and trained on." : "")) +
         "\n";
}

std::string Headline(const v1::Finding& finding) {
  std::string text =
      fmt::format("{} on {} ({}){}", finding.kind(), RankList(AsSpan(finding.ranks())),
                  finding.device(), finding.bytes() == 0 ? "" : ", " + Bytes(finding.bytes()));
  if (finding.training_bytes() > finding.bytes()) {
    text += fmt::format("{} of the run's peak, {} in training",
                        finding.bytes() == 0 ? ", none" : "", Bytes(finding.training_bytes()));
  }
  if (finding.recovered()) text += ", survived";
  if (finding.has_failed_allocation())
    text += "; cause: " + (finding.cause().empty() ? "not certain" : finding.cause());
  return text;
}

std::string DiagnosisView(const v1::DiagnoseResponse& diagnosis, size_t sites_of_a_saving,
                          Legend& legend) {
  std::string text;
  if (diagnosis.has_peak()) {
    const v1::Finding& peak = diagnosis.peak();
    const std::string title =
        fmt::format("Peak: in {} on {} ({}), {} above training", peak.cause(),
                    RankList(AsSpan(peak.ranks())), peak.device(), Bytes(peak.bytes()));
    text = FindingView(peak, title, sites_of_a_saving, legend);
  }
  const v1::Finding* before = nullptr;
  for (const v1::Finding& problem : diagnosis.problems()) {
    text += FindingView(problem, "Problem: " + Headline(problem), kSitesOfAProblem, legend,
                        std::exchange(before, &problem));
  }
  if (diagnosis.problems().empty()) {
    const bool short_run =
        static_cast<double>(diagnosis.steps()) < diagnosis.thresholds().growth_steps() + 4;
    text += fmt::format("\n{}{}.\n", NoProblemView(diagnosis.notices()),
                        short_run ? ", though the run is too short to show a leak" : "");
  }
  for (const v1::Finding& saving : diagnosis.savings())
    text += FindingView(saving, "Saving: " + Headline(saving), sites_of_a_saving, legend);
  return text;
}

}  // namespace rankmem::cli
