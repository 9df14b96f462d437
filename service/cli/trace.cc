#include <fmt/format.h>

#include "aggregator/model/status_macros.h"
#include "service/app/data_directory.h"
#include "service/cli/output.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {

absl::Status Trace(const Query& query, uint32_t steps) {
  // Only the process that has the ranks' connections can reach them.
  Source source = query.source;
  if (source.aggregator.empty())
    source.aggregator = app::FindWriter(DataDirectory(source.data_directory));
  v1::TraceStepsRequest request;
  request.set_run(wire::ValidUtf8(query.run));
  request.set_steps(steps);
  RANKMEM_ASSIGN_OR_RETURN(const auto response, Connect(source).Call(&Stub::TraceSteps, request));
  if (query.json) return PrintJson(response);
  return Print(fmt::format("Asked {} to trace {}, from step {} or soon after. `rankmem steps` "
                           "marks them, and `rankmem "
                           "tree` shows one.\n",
                           Count(response.ranks(), "rank"), Count(response.steps(), "step"),
                           response.earliest_step()) +
               NoticesView(response.notices()));
}

}  // namespace rankmem::cli
