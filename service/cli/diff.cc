#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

std::string Change(int64_t bytes) { return (bytes < 0 ? "-" : "+") + Bytes(std::abs(bytes)); }

std::string PeakView(const char* letter, const std::string& run, const v1::Step& step) {
  const std::string remarks = Remarks(step);
  return fmt::format("{}: {}, rank {}: {} on {}{}\n{}", letter,
                     Heading(run, step.attempt(), step.step()), step.rank(),
                     Bytes(step.peak_bytes()), transport::Printable(step.device()),
                     remarks.empty() ? "" : " (" + remarks + ")", ProvenanceView(step));
}

std::string DifferencesView(const google::protobuf::RepeatedPtrField<v1::Difference>& differences,
                            const std::string& noun, size_t top) {
  Table table({{"change"}, {"A"}, {"B"}, {noun, kLeft}});
  size_t rows = 0;
  int64_t rest_bytes = 0;
  for (const v1::Difference& difference : differences) {
    if (++rows > top) {
      rest_bytes += difference.change_bytes();
      continue;
    }
    const std::string name =
        noun == "line" ? Place(difference.name(), difference.line()) : difference.name();
    table.AddRow({Change(difference.change_bytes()), Bytes(difference.bytes()),
                  Bytes(difference.other_bytes()), name.empty() ? "(none)" : name});
  }
  if (rows > top) table.AddRow({Change(rest_bytes), "", "", Count(rows - top, "more " + noun)});
  return rows == 0 ? "" : "\n" + table.ToString(2);
}

// Why the peaks alone cannot show that B is no worse than A; empty if they can.
std::string_view Doubt(const Query& query, const v1::CompareRunsResponse& diff) {
  if (diff.other_out_of_memory() && !diff.out_of_memory())
    return "B ran out of memory, so its peak is less than it needed";
  if (!diff.other_step().complete()) return "B's step is incomplete, so its peak may be higher";
  // With a step named, the other steps do not matter. Another tool's file never has them all.
  if (diff.other_notices().has_missing_steps() && !diff.notices().has_missing_steps() &&
      !query.step && !diff.other_step().has_provenance())
    return "steps of B are missing, so its peak may be higher";
  if ((diff.step().device() == "cpu") != (diff.other_step().device() == "cpu"))
    return "only one of the peaks is on the CPU; choose a --device";
  return "";
}

std::string Verdict(const v1::CompareRunsResponse& diff) {
  if (diff.change_bytes() == 0) return "The peaks are equal";
  const uint64_t bytes = std::abs(diff.change_bytes());
  return fmt::format("The peak has {} by {} ({})", diff.change_bytes() > 0 ? "grown" : "shrunk",
                     Bytes(bytes), Share(bytes, diff.step().peak_bytes()));
}

}  // namespace

absl::Status Diff(const Query& query, const DiffOptions& options, size_t top) {
  auto request = RequestFor<v1::CompareRunsRequest>(query);
  request.set_other_run(wire::ValidUtf8(options.other_run));
  if (options.other_attempt) request.set_other_attempt(*options.other_attempt);
  RANKMEM_ASSIGN_OR_RETURN(const auto diff,
                           Connect(query.source).CallForAll(&Stub::CompareRuns, request));
  RANKMEM_RETURN_IF_ERROR(
      query.json
          ? PrintJson(diff)
          : Print(PeakView("A", diff.run(), diff.step()) +
                  PeakView("B", diff.other_run(), diff.other_step()) + Verdict(diff) + ".\n" +
                  DifferencesView(diff.categories(), "category", SIZE_MAX) +
                  DifferencesView(diff.modules(), "module", top) +
                  DifferencesView(diff.lines(), "line", top) + NoticesView(diff.notices(), "A: ") +
                  NoticesView(diff.other_notices(), "B: ")));
  if (const std::string doubt(Doubt(query, diff)); !doubt.empty()) {
    if (!options.fail_above.empty()) return absl::FailedPreconditionError(doubt);
    spdlog::warn("{}", doubt);
  }
  if (options.fail_above.empty()) return absl::OkStatus();

  RANKMEM_ASSIGN_OR_RETURN(const Threshold threshold, Threshold::Parse(options.fail_above));
  if (!threshold.IsExceeded(diff.step().peak_bytes(), diff.other_step().peak_bytes()))
    return absl::OkStatus();
  return absl::OutOfRangeError(fmt::format("the peak has grown by {}, which is above {}",
                                           Bytes(diff.change_bytes()), options.fail_above));
}

}  // namespace rankmem::cli
