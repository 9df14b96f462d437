// `rankmem steps` lists a run's steps, each with its peak by category.

#include "aggregator/model/status_macros.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

struct StepsFlags : Query {
  uint64_t first_step = 0;
};

absl::Status ListSteps(const StepsFlags& flags) {
  auto request = RequestFor<v1::ListStepsRequest>(flags);
  request.set_first_step(flags.first_step);
  if (flags.step) {
    request.set_first_step(*flags.step);
    request.set_last_step(*flags.step);
  }
  RANKMEM_ASSIGN_OR_RETURN(const auto response,
                           Connect(flags.source).CallForAll(&Stub::ListSteps, request));
  if (flags.json) return PrintJson(response);
  if (response.steps().empty())
    return Print("The run has no step that matches these flags.\n" +
                 NoticesView(response.notices()));

  std::vector<Table::Column> columns = {{"step"},   {"rank"},     {"device", kLeft}, {"time"},
                                        {"at end"}, {"reserved"}, {"peak"}};
  AddCategoryColumns(columns);
  columns.push_back({"", kLeft});
  columns.push_back({"", kLeft});
  Table table(std::move(columns));
  Legend legend;
  for (const v1::Step& step : response.steps()) {
    std::vector<std::string> cells = {
        std::to_string(step.step()),
        std::to_string(step.rank()),
        step.device(),
        IsKnown(step, "times") ? Duration(step.end_time_ns() - step.start_time_ns()) : "",
        Bytes(step.end_bytes()),
        step.has_reserved_bytes() ? Bytes(step.reserved_bytes()) : "",
        Bytes(step.peak_bytes())};
    AddCategoryCells(step.at_peak(), cells, legend);
    cells.emplace_back(step.traced() ? "traced" : "");
    cells.push_back(Remarks(step));
    table.AddRow(std::move(cells));
  }
  return Print(table.ToString() + ProvenanceView(response.steps(0)) + legend.ToString() +
               NoticesView(response.notices()));
}

}  // namespace

void AddStepsCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("steps", "List the training steps of a run, each with its peak.", ListSteps);
  AddQueryFlags(command, flags, {kJson, kRunName, kAttempt, kAnyDevice});
  AddNumber(command, "--rank", flags.rank, "List only this rank (default: all ranks).");
  AddNumber(command, "--step", flags.step, "List only this step (default: all steps).")
      ->excludes(AddNumber(command, "--first-step", flags.first_step,
                           "Start the list at this step (default 0)."));
  SetDetails(command,
             "Each row is one step of one rank on one device. `at end` is the memory still "
             "allocated when the step ended, and `reserved` is what the CUDA caching allocator "
             "held. The columns after `peak` split the peak by category. In a step that is marked "
             "`traced`, operators were recorded too.",
             {"rankmem steps demo --rank 0 --first-step 100"});
}

}  // namespace rankmem::cli
