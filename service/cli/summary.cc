#include "service/cli/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

// Empty unless another job has started under the same name since.
std::string AttemptFlag(rpc::QueryClient& client, const v1::Run& run) {
  v1::ListStepsRequest later;
  later.set_run(run.name());
  later.set_attempt(run.attempt() + 1);
  later.set_page_size(1);
  return client.Call(&Stub::ListSteps, later).ok() ? fmt::format(" --attempt {}", run.attempt())
                                                   : "";
}

}  // namespace

absl::StatusOr<std::optional<std::string>> Summarize(const Source& source,
                                                     const std::string& command_id,
                                                     const std::string& name) {
  rpc::QueryClient client = Connect(source);
  v1::ListRunsRequest own;
  own.set_command_id(command_id);
  RANKMEM_ASSIGN_OR_RETURN(const auto listing, client.CallForAll(&Stub::ListRuns, own));
  const auto& runs = listing.runs();  // one for each attempt, newest first
  if (runs.empty()) return std::nullopt;
  const auto named = std::ranges::find(runs, name, &v1::Run::name);
  const v1::Run& run = named == runs.end() ? runs[0] : *named;

  v1::CompareRanksRequest request;
  request.set_run(run.name());
  request.set_attempt(run.attempt());
  RANKMEM_ASSIGN_OR_RETURN(const auto comparison, client.Call(&Stub::CompareRanks, request));
  v1::DiagnoseRequest question;
  question.set_run(run.name());
  question.set_attempt(run.attempt());
  RANKMEM_ASSIGN_OR_RETURN(*question.mutable_thresholds(), ThresholdsFrom({}));
  RANKMEM_ASSIGN_OR_RETURN(const auto diagnosis, client.Call(&Stub::Diagnose, question));
  std::string text = fmt::format(
      "\nrankmem: run '{}' had {} and {}. Its highest peak was in step {}:\n\n{}{}{}\n",
      transport::Printable(run.name()), Count(run.ranks(), "rank"), Count(run.steps(), "step"),
      comparison.step(), ComparisonView(client, comparison),
      DiagnosisView(diagnosis, /*sites_of_a_saving=*/0), NoticesView(diagnosis.notices()));
  if (run.steps() == 0 && !run.notices().has_missing_steps())
    text += "No optimizer finished a step. A loop without one can call rankmem.step().\n";
  if (const auto attempts = std::ranges::count(runs, run.name(), &v1::Run::name); attempts > 1) {
    text += fmt::format(
        "This is the last of {} attempts that the command made; --attempt chooses another.\n",
        attempts);
  }
  if (const std::string helpers = run.name() + "/helper";
      std::ranges::count(runs, helpers, &v1::Run::name) > 0) {
    text += fmt::format("The programs that its ranks started are in run '{}'.\n",
                        transport::Printable(helpers));
  }
  return text + fmt::format("To see what the peak consisted of: rankmem peak{}{} {}{}\n",
                            source.data_directory.empty()
                                ? ""
                                : " --data-dir " + transport::ShellWord(source.data_directory),
                            AttemptFlag(client, run), run.name().starts_with('-') ? "-- " : "",
                            transport::ShellWord(run.name()));
}

}  // namespace rankmem::cli
