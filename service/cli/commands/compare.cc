// `rankmem compare` shows the ranks of one step side by side, and explains the outliers.

#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/comparison.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct CompareFlags : Query {
  std::optional<double> min_excess_ratio;
};

absl::Status Compare(const CompareFlags& flags) {
  auto request = RequestFor<v1::CompareRanksRequest>(flags);
  if (flags.min_excess_ratio) request.set_min_excess_ratio(*flags.min_excess_ratio);
  rpc::QueryClient client = Connect(flags.source);
  RANKMEM_ASSIGN_OR_RETURN(const auto comparison, client.Call(&Stub::CompareRanks, request));
  if (flags.json) return PrintJson(comparison);
  const auto get_timeline = [&](const v1::GetTimelineRequest& timeline) {
    return client.Call(&Stub::GetTimeline, timeline);
  };
  Legend legend;
  const std::string ranks = ComparisonView(comparison, get_timeline, legend);
  return Print(fmt::format("{}{}\n\n{}{}{}",
                           Heading(comparison.run(), comparison.attempt(), comparison.step()),
                           flags.step ? "" : ", which has the highest peak", ranks,
                           legend.ToString(), NoticesView(comparison.notices())));
}

}  // namespace

void AddCompareCommand(CommandLine& line) {
  auto [command, flags] = line.Add(
      "compare", "Compare the ranks' peaks, and explain the ranks that use more.", Compare);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kDevice, kPeakStep});
  command
      .add_option(
          "--min-excess-ratio", flags.min_excess_ratio,
          "Explain a rank only if its peak exceeds the median peak of its peers by at least this "
          "fraction (default 0.01, which is 1%).")
      ->type_name("RATIO");
  SetDetails(command,
             "The table splits each rank's peak in one step into parameters, gradients, "
             "activations and so on. A rank is compared only with its peers: the ranks that do the "
             "same work, "
             "such as the replicas of one pipeline stage. For a rank that uses more memory than "
             "they do, the source "
             "lines that allocated the difference follow.",
             {"rankmem compare demo", "rankmem compare demo --step 7"});
}

}  // namespace rankmem::cli
