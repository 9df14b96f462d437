// This writer makes a CSV file with one row for each step, rank and device, which has the largest
// site of the peak. A run that is simulated or has missing steps gets one more column, which says
// so in every row.

#include <absl/strings/str_replace.h>

#include "aggregator/formats/export/changes.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/attribution.h"

namespace rankmem::exporting {
namespace {

// A spreadsheet runs a cell that begins like a formula, in quotes or not, unless an apostrophe
// leads.
std::string Cell(const std::string& text) {
  const size_t first = text.find_first_not_of(' ');
  const bool formula = first != std::string::npos &&
                       std::string_view("=+-@\t\r\n").find(text[first]) != std::string_view::npos;
  return fmt::format("\"{}{}\"", formula ? "'" : "", absl::StrReplaceAll(text, {{"\"", "\"\""}}));
}

std::string_view CategorySourceOf(const v1::Step& step) {
  if (!step.has_provenance()) return "measured";
  if (step.provenance().categories() == v1::CATEGORY_SOURCE_STATED) return "stated";
  return step.provenance().categories() == v1::CATEGORY_SOURCE_INFERRED ? "inferred" : "not known";
}

// `ending` follows the columns that every file has.
absl::Status WriteRow(const ExportTask& task, const history::StepRecord& row,
                      std::string_view ending) {
  const v1::Step& step = row.summary;
  if (IsPlaceholder(step)) return absl::OkStatus();
  Output& out = task.output;
  out.Format("{},{},{},{},{},{},{},{},{},{},{},{},{}", Cell(task.selection.attempt.run_name),
             step.attempt(), step.step(), step.rank(), Cell(step.host()), step.device(),
             step.finished(), step.complete(), step.start_time_ns(), step.end_time_ns(),
             step.peak_bytes(), step.end_bytes(),
             step.has_reserved_bytes() ? std::to_string(step.reserved_bytes()) : "");
  const Breakdown at_peak(step.at_peak());
  for (const Category category : kCategories) out.Format(",{}", at_peak[category]);
  out.Format(",{}", CategorySourceOf(step));

  RANKMEM_ASSIGN_OR_RETURN(const auto parts,
                           task.history.ReadPeak(row.key, row.device, task.sites.size()));
  const std::vector<v1::Site> sites = query::GroupBySite(parts, task.sites);
  if (sites.empty()) {
    out.Write(",,,,");
  } else {
    const v1::Site& site = sites[0];
    out.Format(",{},{},{},{}", site.bytes(), Cell(site.file()),
               site.line() == 0 ? "" : std::to_string(site.line()), Cell(site.module()));
  }
  out.Write(ending);
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteCsv(const ExportTask& task) {
  task.output.Write(
      "run,attempt,step,rank,host,device,finished,complete,start_time_ns,end_time_ns,peak_bytes,"
      "end_bytes,reserved_bytes");
  for (const Category category : kCategories) task.output.Format(",{}", NameOf(category));
  const std::string labels = notices::Labels(task.selection.notices);
  task.output.Format(",categories,site_bytes,site_file,site_line,site_module{}\r\n",
                     labels.empty() ? "" : ",notices");
  const std::string ending = (labels.empty() ? "" : "," + Cell(labels)) + "\r\n";
  return ForEachRow(task, task.steps,
                    [&](const history::StepRecord& row) { return WriteRow(task, row, ending); });
}

}  // namespace rankmem::exporting
