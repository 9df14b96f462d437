// `rankmem diff` compares the peaks of two runs, and can fail a CI job if the peak has grown.

#include <fmt/format.h>
#include <spdlog/spdlog.h>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/differences.h"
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
  std::string activity;
  bool per_activity = false;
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

// Only an activity that both runs have can be compared.
bool HasGrown(const v1::Difference& activity) {
  return activity.bytes() > 0 && activity.change_bytes() > 0;
}

// Says what has changed in each activity that has grown, unless its peaks are those of `diff`.
absl::StatusOr<std::string> GrownActivitiesView(rpc::QueryClient& client, const DiffFlags& flags,
                                                v1::CompareRunsRequest request,
                                                const v1::CompareRunsResponse& diff,
                                                Legend& legend) {
  std::string text;
  for (const v1::Difference& activity : diff.activities()) {
    const bool is_shown = activity.bytes() == diff.step().peak_bytes() &&
                          activity.other_bytes() == diff.other_step().peak_bytes();
    if (!HasGrown(activity) || is_shown || !flags.activity.empty()) continue;
    if (!flags.per_activity) {
      text += fmt::format("\nThe peak of {} has grown. --per-activity shows where.\n",
                          transport::Printable(activity.name()));
      continue;
    }
    request.set_activity(activity.name());
    const auto own = client.CallForAll(&Stub::CompareRuns, request);
    if (absl::IsNotFound(own.status()) || absl::IsResourceExhausted(own.status())) {
      text += "\n" + Paragraph(fmt::format("What has changed in {} is not known: {}.",
                                           activity.name(), MessageOf(own.status())),
                               0);
      continue;
    }
    RANKMEM_RETURN_IF_ERROR(own.status());
    text += "\n" + TwoPeaksView(*own, activity.name()) + ChangesView(*own, flags.top, legend);
  }
  return text;
}

absl::Status CheckGrowth(const DiffFlags& flags, const v1::CompareRunsResponse& diff) {
  RANKMEM_ASSIGN_OR_RETURN(const GrowthLimit limit, ParseGrowthLimit(flags.fail_above));
  const auto too_much = [&](const std::string& activity, int64_t bytes) {
    return absl::OutOfRangeError(fmt::format(
        "the peak{} has grown by {}, which is more than the {} that --fail-above allows",
        activity.empty() ? "" : " of " + activity, Bytes(bytes), flags.fail_above));
  };
  if (limit.IsExceeded(diff.step().peak_bytes(), diff.other_step().peak_bytes()))
    return too_much(flags.activity, diff.change_bytes());
  if (!flags.per_activity) return absl::OkStatus();
  bool compared = false;
  for (const v1::Difference& activity : diff.activities()) {
    compared |= activity.bytes() > 0 && activity.other_bytes() > 0;
    if (HasGrown(activity) && limit.IsExceeded(activity.bytes(), activity.other_bytes()))
      return too_much(activity.name(), activity.change_bytes());
  }
  if (compared) return absl::OkStatus();
  return absl::FailedPreconditionError(
      "the runs have no activity in common, as when one was imported or stored by an older "
      "release; record it again, or leave out --per-activity");
}

absl::Status Diff(const DiffFlags& flags) {
  auto request = RequestFor<v1::CompareRunsRequest>(flags);
  request.set_other_run(wire::ValidUtf8(flags.other_run));
  if (flags.other_attempt) request.set_other_attempt(*flags.other_attempt);
  request.set_activity(wire::ValidUtf8(flags.activity));
  rpc::QueryClient client = Connect(flags.source);
  RANKMEM_ASSIGN_OR_RETURN(const auto diff, client.CallForAll(&Stub::CompareRuns, request));
  if (!flags.activity.empty() && diff.activities().empty()) {
    return absl::FailedPreconditionError(
        "the activities of these runs are not known, because they were imported or the aggregator "
        "is of an older release; leave out --activity");
  }
  if (flags.json) {
    RANKMEM_RETURN_IF_ERROR(PrintJson(diff));
  } else {
    request.set_attempt(diff.step().attempt());
    request.set_other_attempt(diff.other_step().attempt());
    Legend legend;
    const std::string changes = ChangesView(diff, flags.top, legend);
    RANKMEM_ASSIGN_OR_RETURN(const std::string grown,
                             GrownActivitiesView(client, flags, request, diff, legend));
    RANKMEM_RETURN_IF_ERROR(Print(fmt::format("{}{}{}{}{}{}{}", TwoPeaksView(diff, flags.activity),
                                              ActivitiesView(diff), changes, grown,
                                              legend.ToString(), NoticesView(diff.notices(), "A: "),
                                              NoticesView(diff.other_notices(), "B: "))));
  }
  if (const std::string reason(WhyNotComparable(flags, diff)); !reason.empty()) {
    if (!flags.fail_above.empty()) return absl::FailedPreconditionError(reason);
    spdlog::warn("{}", reason);
  }
  return flags.fail_above.empty() ? absl::OkStatus() : CheckGrowth(flags, diff);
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
  CLI::Option* per_activity = command.add_flag(
      "--per-activity", flags.per_activity,
      "Apply --fail-above also to the peak of each activity that both runs have, such as training, "
      "and show what has changed in each that has grown. A higher peak in set-up or evaluation "
      "then cannot hide a training step that grows.");
  AddText(command, "--activity", "NAME", flags.activity,
          "Compare the peaks of one activity: setup, training, generation, evaluation or saving "
          "(default: the highest peaks of any).")
      ->excludes(per_activity);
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
             "The change is split by category, by module and by source line, and the peak of each "
             "activity is shown. In CI, the command can fail a change that needs more memory.",
             {"rankmem diff main my-branch --fail-above 5%",
              "rankmem diff main my-branch --fail-above 5% --per-activity"});
}

}  // namespace rankmem::cli
