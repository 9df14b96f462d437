#include "aggregator/model/status_macros.h"
#include "service/cli/output.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {

absl::Status ListSteps(const Query& query, uint64_t first_step) {
  auto request = RequestFor<v1::ListStepsRequest>(query);
  request.set_first_step(first_step);
  if (query.step) {
    request.set_first_step(*query.step);
    request.set_last_step(*query.step);
  }
  RANKMEM_ASSIGN_OR_RETURN(const auto response,
                           Connect(query.source).CallForAll(&Stub::ListSteps, request));
  if (query.json) return PrintJson(response);
  if (response.steps().empty())
    return Print("No step matches.\n" + NoticesView(response.notices()));

  std::vector<Table::Column> columns = {{"step"},   {"rank"},     {"device", kLeft}, {"time"},
                                        {"at end"}, {"reserved"}, {"peak"}};
  AddCategoryColumns(columns);
  columns.push_back({"", kLeft});
  columns.push_back({"", kLeft});
  Table table(std::move(columns));
  for (const v1::Step& step : response.steps()) {
    std::vector<std::string> cells = {
        std::to_string(step.step()),
        std::to_string(step.rank()),
        step.device(),
        IsKnown(step, "times") ? Duration(step.end_time_ns() - step.start_time_ns()) : "",
        Bytes(step.end_bytes()),
        step.has_reserved_bytes() ? Bytes(step.reserved_bytes()) : "",
        Bytes(step.peak_bytes())};
    AddCategoryCells(step.at_peak(), cells);
    cells.emplace_back(step.traced() ? "traced" : "");
    cells.push_back(Remarks(step));
    table.AddRow(std::move(cells));
  }
  return Print(table.ToString() + ProvenanceView(response.steps(0)) +
               NoticesView(response.notices()));
}

}  // namespace rankmem::cli
