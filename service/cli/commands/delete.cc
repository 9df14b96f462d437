// `rankmem delete` deletes a run from the history.

#include <fmt/format.h>

#include "aggregator/model/notices.h"
#include "aggregator/model/status_macros.h"
#include "client/transport/quoting.h"
#include "service/cli/commands/query.h"
#include "service/cli/launch/local_aggregator.h"
#include "service/cli/render/output.h"
#include "service/cli/render/text.h"
#include "service/rpc/ingest_client.h"

namespace rankmem::cli {
namespace {

absl::Status Delete(const Query& query) {
  // Opening a mistyped directory for writing would make it.
  if (query.source.aggregator.empty())
    RANKMEM_RETURN_IF_ERROR(Connect(query.source).Call(&Stub::ListRuns, {}).status());
  std::optional<LocalAggregator> local;
  RANKMEM_ASSIGN_OR_RETURN(const transport::Target target, TargetForWriting(query.source, local));
  RANKMEM_ASSIGN_OR_RETURN(const auto response, rpc::DeleteRun(target, wire::ValidUtf8(query.run)));
  if (query.json) return PrintJson(response);
  return Print(fmt::format(
      "Deleted run {}, which had {}.\n",
      notices::WithLabels("'" + transport::Printable(query.run) + "'", response.notices()),
      Count(response.attempts(), "attempt")));
}

}  // namespace

void AddDeleteCommand(CommandLine& line) {
  auto [command, flags] = line.Add("delete", "Delete a run, with all its attempts.", Delete);
  AddQueryFlags(command, flags, {kJson, kRunName});
  SetDetails(command, "The command does not ask for confirmation, and cannot be undone.",
             {"rankmem delete demo"});
}

}  // namespace rankmem::cli
