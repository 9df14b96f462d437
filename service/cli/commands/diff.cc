// `rankmem diff` compares the peaks of two runs, and can fail a CI job if the peak has grown.

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include <cstdlib>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/quantities.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct DiffFlags : Query {
  std::string other_run;
  std::optional<uint32_t> other_attempt;
  std::string fail_above;  // a GrowthLimit, or empty
  size_t top = 15;
};

// How much a peak may grow: a percentage of it, or a number of bytes.
struct GrowthLimit {
  double amount;
  bool is_percent;

  bool IsExceeded(uint64_t before_bytes, uint64_t after_bytes) const {
    if (after_bytes <= before_bytes) return false;
    const auto growth = static_cast<double>(after_bytes - before_bytes);
    return is_percent ? 100 * growth > amount * static_cast<double>(before_bytes) : growth > amount;
  }
};

absl::StatusOr<GrowthLimit> ParseGrowthLimit(const std::string& text) {
  if (const auto percent = ParsePercent(text)) return GrowthLimit{*percent, true};
  if (const auto bytes = ParseBytes(text); bytes.ok())
    return GrowthLimit{static_cast<double>(*bytes), false};
  return absl::InvalidArgumentError(
      fmt::format("'{}' is neither a percentage such as 5% nor a size such as 512MiB", text));
}

std::string Change(int64_t bytes) { return (bytes < 0 ? "-" : "+") + Bytes(std::abs(bytes)); }

std::string PeakView(const char* letter, const std::string& run, const v1::Step& step) {
  return fmt::format("{}: {}, rank {}: {} on {}{}\n{}", letter,
                     Heading(run, step.attempt(), step.step()), step.rank(),
                     Bytes(step.peak_bytes()), transport::Printable(step.device()),
                     RemarksInParentheses(step), ProvenanceView(step));
}

std::string DifferencesView(const google::protobuf::RepeatedPtrField<v1::Difference>& differences,
                            const std::string& noun, size_t top) {
  Table table({{"change"}, {"A"}, {"B"}, {noun, kLeft}});
  for (const v1::Difference& difference : First(differences, top)) {
    const std::string name =
        noun == "line" ? SourceLine(difference.name(), difference.line()) : difference.name();
    table.AddRow({Change(difference.change_bytes()), Bytes(difference.bytes()),
                  Bytes(difference.other_bytes()), name.empty() ? "(none)" : name});
  }
  const size_t rows = differences.size();
  if (rows > top) {
    table.AddRow({Change(Sum(differences, &v1::Difference::change_bytes, top)), "", "",
                  Count(rows - top, "more " + noun)});
  }
  return rows == 0 ? "" : "\n" + table.ToString(2);
}

std::string DiffLegend(const v1::CompareRunsResponse& diff) {
  Legend legend;
  for (const v1::Difference& category : diff.categories()) legend.AddByName(category.name());
  return legend.ToString();
}

// Returns why the peaks alone cannot show that B is no worse than A, or nothing if they can.
std::string_view WhyNotComparable(const Query& query, const v1::CompareRunsResponse& diff) {
  if (diff.other_out_of_memory() && !diff.out_of_memory())
    return "B ran out of memory, so its peak is lower than the memory that it needed";
  if (!diff.other_step().complete())
    return "B's step is incomplete, so its real peak may be higher";
  // With a step named, the other steps do not matter. Another tool's file never has them all.
  if (diff.other_notices().has_missing_steps() && !diff.notices().has_missing_steps() &&
      !query.step && !diff.other_step().has_provenance())
    return "steps of B are missing, so its real peak may be higher";
  if ((diff.step().device() == "cpu") != (diff.other_step().device() == "cpu"))
    return "only one of the peaks is on the CPU; choose the same device for both with --device";
  return "";
}

std::string ChangeOfPeak(const v1::CompareRunsResponse& diff) {
  if (diff.change_bytes() == 0) return "The peaks are equal";
  const uint64_t bytes = std::abs(diff.change_bytes());
  return fmt::format("The peak has {} by {} ({})", diff.change_bytes() > 0 ? "grown" : "shrunk",
                     Bytes(bytes), Share(bytes, diff.step().peak_bytes()));
}

absl::Status Diff(const DiffFlags& flags) {
  auto request = RequestFor<v1::CompareRunsRequest>(flags);
  request.set_other_run(wire::ValidUtf8(flags.other_run));
  if (flags.other_attempt) request.set_other_attempt(*flags.other_attempt);
  RANKMEM_ASSIGN_OR_RETURN(const auto diff,
                           Connect(flags.source).CallForAll(&Stub::CompareRuns, request));
  RANKMEM_RETURN_IF_ERROR(
      flags.json
          ? PrintJson(diff)
          : Print(PeakView("A", diff.run(), diff.step()) +
                  PeakView("B", diff.other_run(), diff.other_step()) + ChangeOfPeak(diff) + ".\n" +
                  DifferencesView(diff.categories(), "category", SIZE_MAX) +
                  DifferencesView(diff.modules(), "module", flags.top) +
                  DifferencesView(diff.lines(), "line", flags.top) + DiffLegend(diff) +
                  NoticesView(diff.notices(), "A: ") + NoticesView(diff.other_notices(), "B: ")));
  if (const std::string reason(WhyNotComparable(flags, diff)); !reason.empty()) {
    if (!flags.fail_above.empty()) return absl::FailedPreconditionError(reason);
    spdlog::warn("{}", reason);
  }
  if (flags.fail_above.empty()) return absl::OkStatus();

  RANKMEM_ASSIGN_OR_RETURN(const GrowthLimit limit, ParseGrowthLimit(flags.fail_above));
  if (!limit.IsExceeded(diff.step().peak_bytes(), diff.other_step().peak_bytes()))
    return absl::OkStatus();
  return absl::OutOfRangeError(
      fmt::format("the peak has grown by {}, which is more than the {} that --fail-above allows",
                  Bytes(diff.change_bytes()), flags.fail_above));
}

}  // namespace

void AddDiffCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("diff", "Show how the peak has changed from one run to another.", Diff);
  AddQueryFlags(command, flags, {kJson});
  AddArgument(command, "RUN_A", flags.run, "The name of the baseline run, before the change.");
  AddArgument(command, "RUN_B", flags.other_run, "The name of the run after the change.");
  AddText(command, "--fail-above", "AMOUNT", flags.fail_above,
          "Exit with status 1 if the peak of RUN_B exceeds that of RUN_A by more than this, such "
          "as 5% or 512MiB. The check also fails if the peaks cannot be compared, as when only "
          "RUN_B ran out of memory. If RUN_A or both ran out of memory, the peaks that they "
          "reached are compared as usual, so the check can pass.")
      ->check(CheckBy(ParseGrowthLimit));
  AddNumber(command, "--attempt", flags.attempt,
            "Use this attempt of RUN_A. Each start of a job under the same name is an attempt, "
            "counted from 0 (default: the latest).");
  AddNumber(command, "--attempt-b", flags.other_attempt,
            "Use this attempt of RUN_B (default: the latest).");
  AddNumber(command, "--rank", flags.rank,
            "Use this rank of both runs (default: in each run, the rank with the highest peak).");
  AddFlags(command, flags, {kPeakStep, kDevice});
  AddNumber(command, "--top", flags.top,
            fmt::format("List at most this many modules, and as many source lines (default {}).",
                        flags.top));
  SetDetails(command,
             "The change is split by category, by module and by source line. In CI, the command "
             "can fail a change that needs more memory.",
             {"rankmem diff main my-branch --fail-above 5%"});
}

}  // namespace rankmem::cli
