#include "service/cli/summary.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/model/status_macros.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {

Summary::Summary(Source source) : source_(std::move(source)) {
  const auto earlier = Connect(source_).CallForAll(&Stub::ListRuns, {});
  if (!earlier.ok()) return;
  for (const v1::Run& run : earlier->runs()) earlier_attempts_[run.name()] = run.attempt() + 1;
}

absl::StatusOr<std::string> Summary::Write(const std::string& name) const {
  rpc::QueryClient client = Connect(source_);
  RANKMEM_ASSIGN_OR_RETURN(const auto all, client.CallForAll(&Stub::ListRuns, {}));
  const auto new_attempts = [&](const v1::Run& run) {
    const auto earlier = earlier_attempts_.find(run.name());
    return int64_t{run.attempt()} + 1 - (earlier == earlier_attempts_.end() ? 0 : earlier->second);
  };
  std::vector<v1::Run> runs;
  std::ranges::copy_if(all.runs(), std::back_inserter(runs),
                       [&](const v1::Run& run) { return new_attempts(run) > 0; });
  if (runs.empty()) {
    return absl::NotFoundError(
        "no rank reported. A Python process does once it joins a process group, or its main thread "
        "runs "
        "a model or makes an optimizer, unless PYTHONPATH is replaced or ignored; or call "
        "rankmem.start()");
  }
  const auto named = std::ranges::find(runs, name, &v1::Run::name);
  const v1::Run& run = named == runs.end() ? runs.front() : *named;

  v1::CompareRanksRequest request;
  request.set_run(run.name());
  RANKMEM_ASSIGN_OR_RETURN(const auto comparison, client.Call(&Stub::CompareRanks, request));
  v1::DiagnoseRequest question;
  question.set_run(run.name());
  RANKMEM_ASSIGN_OR_RETURN(*question.mutable_thresholds(), ThresholdsFrom({}));
  RANKMEM_ASSIGN_OR_RETURN(const auto diagnosis, client.Call(&Stub::Diagnose, question));
  std::string text =
      fmt::format("\nrankmem: run '{}' had {} and {}. Its highest peak was in step {}:\n\n{}{}\n",
                  wire::Printable(run.name()), Count(run.ranks(), "rank"),
                  Count(run.steps(), "step"), comparison.step(), ComparisonView(client, comparison),
                  DiagnosisView(diagnosis, /*sites_of_a_saving=*/0));
  if (run.steps() == 0)
    text += "No optimizer finished a step. A loop without one can call rankmem.step().\n";
  if (new_attempts(run) > 1) {
    text += fmt::format(
        "This is the last of {} attempts that the command made; --attempt chooses another.\n",
        new_attempts(run));
  }
  if (const std::string helpers = run.name() + "/helper";
      std::ranges::count(runs, helpers, &v1::Run::name) > 0) {
    text += fmt::format("The programs that its ranks started are in run '{}'.\n",
                        wire::Printable(helpers));
  }
  return text + fmt::format("To see what the peak consisted of: rankmem peak{} {}{}\n",
                            source_.data_directory.empty()
                                ? ""
                                : " --data-dir " + wire::ShellWord(source_.data_directory),
                            run.name().starts_with('-') ? "-- " : "", wire::ShellWord(run.name()));
}

}  // namespace rankmem::cli
