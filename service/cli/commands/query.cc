#include "service/cli/commands/query.h"

#include "aggregator/model/status_macros.h"
#include "service/app/data_directory.h"

namespace rankmem::cli {

void AddFlags(CLI::App& command, Query& query, std::initializer_list<QueryFlag> flags) {
  for (const QueryFlag flag : flags) {
    switch (flag) {
      case kJson:
        command.add_flag("--json", query.json, "Print the gRPC response as JSON");
        break;
      case kRunName:
        AddArgument(command, "RUN", query.run, "The run's name");
        break;
      case kAttempt:
        AddNumber(command, "--attempt", query.attempt,
                  "Which start of the run; by default the latest");
        break;
      case kDevice:
        AddText(command, "--device", "DEVICE", query.device, "cpu, cuda or cuda:N");
        break;
      case kPeakRank:
        AddNumber(command, "--rank", query.rank, "By default the one with the highest peak");
        break;
      case kPeakStep:
        AddNumber(command, "--step", query.step, "By default the one with the highest peak");
        break;
    }
  }
}

void AddQueryFlags(CLI::App& command, Query& query, std::initializer_list<QueryFlag> flags) {
  AddAddress(command, "--aggregator", query.source.aggregator, "Use this aggregator")
      ->excludes(AddDataDirectory(command, query.source.data_directory));
  AddFlags(command, query, flags);
}

rpc::QueryClient Connect(const Source& source) {
  return source.aggregator.empty() ? app::QueryClientFor(DataDirectory(source.data_directory))
                                   : rpc::QueryClient(source.aggregator);
}

absl::StatusOr<v1::DiagnoseResponse> GetDiagnosis(rpc::QueryClient& client, const Query& query,
                                                  const std::vector<std::string>& thresholds) {
  auto request = RequestFor<v1::DiagnoseRequest>(query);
  RANKMEM_ASSIGN_OR_RETURN(*request.mutable_thresholds(), ThresholdsFrom(thresholds));
  return client.Call(&Stub::Diagnose, request);
}

}  // namespace rankmem::cli
