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
  auto [command, flags] =
      line.Add("compare", "Set the ranks side by side, and explain those that stand out", Compare);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kDevice, kPeakStep});
  command
      .add_option("--min-excess-ratio", flags.min_excess_ratio,
                  "An outlier exceeds the median by this share of it; by default 0.01")
      ->type_name("RATIO");
}

}  // namespace rankmem::cli
