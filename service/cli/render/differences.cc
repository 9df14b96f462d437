#include "service/cli/render/differences.h"

#include <fmt/format.h>

#include <cstdlib>
#include <vector>

#include "client/transport/quoting.h"
#include "service/cli/render/blocks.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

using Differences = google::protobuf::RepeatedPtrField<v1::Difference>;

std::string Change(int64_t bytes) { return (bytes < 0 ? "-" : "+") + Bytes(std::abs(bytes)); }

std::string OnePeakView(const char* letter, const std::string& run, const v1::Step& step) {
  return fmt::format("{}: {}, rank {}: {} on {}{}\n{}", letter,
                     Heading(run, step.attempt(), step.step()), step.rank(),
                     Bytes(step.peak_bytes()), transport::Printable(step.device()),
                     RemarksInParentheses(step), ProvenanceView(step));
}

std::string NameOfLine(const v1::Difference& line) {
  return SourceLine(line.name(), line.line()) +
         (line.has_other_line() ? fmt::format(" (line {} in B)", line.other_line()) : "");
}

std::string DifferencesView(const Differences& differences, const std::string& noun, size_t top) {
  std::vector<BlockRow> unfolded;
  for (const v1::Difference& difference : differences) {
    const std::string name = noun == "line" ? NameOfLine(difference) : difference.name();
    const char* direction = difference.change_bytes() < 0 ? "less" : "more";
    unfolded.push_back({name, static_cast<uint64_t>(std::abs(difference.change_bytes())),
                        noun == "module" ? direction : name});
  }
  const std::vector<FoldedRow> rows = FoldBlocks(unfolded);
  Table table({{"change"}, {"A"}, {"B"}, {noun, kLeft}, {"blocks", kLeft}});
  int64_t rest_bytes = Sum(differences, &v1::Difference::change_bytes);
  for (const FoldedRow& row : First(rows, top)) {
    const uint64_t bytes = Sum(row.members, [&](int i) { return differences[i].bytes(); });
    const int64_t change = Sum(row.members, [&](int i) { return differences[i].change_bytes(); });
    rest_bytes -= change;
    table.AddRow({Change(change), Bytes(bytes), Bytes(bytes + change),
                  row.path.empty() ? "(none)" : row.path, row.each});
  }
  if (rows.size() > top)
    table.AddRow({Change(rest_bytes), "", "", Count(CountMembers(rows, top), "more " + noun)});
  return rows.empty() ? "" : "\n" + table.ToString(2);
}

}  // namespace

std::string TwoPeaksView(const v1::CompareRunsResponse& diff, const std::string& activity) {
  const std::string text = OnePeakView("A", diff.run(), diff.step()) +
                           OnePeakView("B", diff.other_run(), diff.other_step());
  const std::string of = activity.empty() ? "" : " of " + transport::Printable(activity);
  if (diff.change_bytes() == 0) return fmt::format("{}The peaks{} are equal.\n", text, of);
  const uint64_t bytes = std::abs(diff.change_bytes());
  return fmt::format("{}The peak{} has {} by {} ({}).\n", text, of,
                     diff.change_bytes() > 0 ? "grown" : "shrunk", Bytes(bytes),
                     Share(bytes, diff.step().peak_bytes()));
}

std::string ActivitiesView(const v1::CompareRunsResponse& diff) {
  Table table({{"change"}, {""}, {"A"}, {"B"}, {"peak of", kLeft}});
  const auto size_of = [](uint64_t bytes) { return bytes == 0 ? "none" : Bytes(bytes); };
  for (const v1::Difference& activity : diff.activities()) {
    const int64_t change = activity.change_bytes();
    const bool in_both = activity.bytes() > 0 && activity.other_bytes() > 0;
    const std::string share = (change < 0 ? "-" : "+") + Share(std::abs(change), activity.bytes());
    table.AddRow({in_both ? Change(change) : "", in_both && change != 0 ? share : "",
                  size_of(activity.bytes()), size_of(activity.other_bytes()), activity.name()});
  }
  return diff.activities().empty() ? "" : "\n" + table.ToString(2);
}

std::string ChangesView(const v1::CompareRunsResponse& diff, size_t top, Legend& legend) {
  for (const v1::Difference& category : diff.categories()) legend.AddByName(category.name());
  return DifferencesView(diff.categories(), "category", SIZE_MAX) +
         DifferencesView(diff.modules(), "module", top) +
         DifferencesView(diff.lines(), "line", top);
}

}  // namespace rankmem::cli
