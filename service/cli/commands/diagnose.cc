// `rankmem diagnose` prints a run's problems and possible savings.

#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct DiagnoseFlags : Query {
  std::vector<std::string> thresholds;
};

absl::Status Diagnose(const DiagnoseFlags& flags) {
  rpc::QueryClient client = Connect(flags.source);
  RANKMEM_ASSIGN_OR_RETURN(const auto diagnosis, GetDiagnosis(client, flags, flags.thresholds));
  if (flags.json) return PrintJson(diagnosis);
  Legend legend;
  const std::string findings = DiagnosisView(diagnosis, /*sites_of_a_saving=*/3, legend);
  return Print(
      fmt::format("Run {}, after {}: {}, {}.\n{}", QuotedRun(diagnosis.run(), diagnosis.attempt()),
                  Count(diagnosis.steps(), "step"), Count(diagnosis.problems_size(), "problem"),
                  Count(diagnosis.savings_size(), "saving"), findings) +
      legend.ToString() + NoticesView(diagnosis.notices()));
}

}  // namespace

void AddDiagnoseCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("diagnose", "Find memory problems, and suggest how to lower the peak.", Diagnose);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt});
  AddThresholds(command, flags.thresholds);
  SetDetails(command,
             "A problem is something that went wrong, such as a leak or an out-of-memory error. A "
             "saving is a change that would lower the peak, such as activation checkpointing. Each "
             "names its ranks, and gives advice.",
             {"rankmem diagnose demo", "rankmem diagnose demo --threshold leak=0.05"});
}

}  // namespace rankmem::cli
