#pragma once

#include <filesystem>
#include <utility>

#include "aggregator/store/database.h"
#include "rankmem/v1/query.grpc.pb.h"
#include "service/rpc/gate.h"

namespace rankmem::rpc {

class IngestLoop;

// Answers each call from a snapshot of its own, so that queries and ingest never wait for each
// other. It is synchronous, since SQLite blocks.
class QueryService final : public v1::QueryService::Service {
 public:
  // Without a `loop`, there are no live ranks to ask for anything.
  QueryService(std::filesystem::path data_directory, IngestLoop* loop, Gate gate)
      : data_directory_(std::move(data_directory)), loop_(loop), gate_(std::move(gate)) {}

  grpc::Status ListRuns(grpc::ServerContext* context, const v1::ListRunsRequest* request,
                        v1::ListRunsResponse* response) override;
  grpc::Status ListSteps(grpc::ServerContext* context, const v1::ListStepsRequest* request,
                         v1::ListStepsResponse* response) override;
  grpc::Status CompareRanks(grpc::ServerContext* context, const v1::CompareRanksRequest* request,
                            v1::CompareRanksResponse* response) override;
  grpc::Status GetHeatMap(grpc::ServerContext* context, const v1::GetHeatMapRequest* request,
                          v1::GetHeatMapResponse* response) override;
  grpc::Status GetTimeline(grpc::ServerContext* context, const v1::GetTimelineRequest* request,
                           v1::GetTimelineResponse* response) override;
  grpc::Status ExplainPeak(grpc::ServerContext* context, const v1::ExplainPeakRequest* request,
                           v1::ExplainPeakResponse* response) override;
  grpc::Status GetTree(grpc::ServerContext* context, const v1::GetTreeRequest* request,
                       v1::GetTreeResponse* response) override;
  grpc::Status CompareRuns(grpc::ServerContext* context, const v1::CompareRunsRequest* request,
                           v1::CompareRunsResponse* response) override;
  grpc::Status Diagnose(grpc::ServerContext* context, const v1::DiagnoseRequest* request,
                        v1::DiagnoseResponse* response) override;
  grpc::Status ExportRun(grpc::ServerContext* context, const v1::ExportRunRequest* request,
                         grpc::ServerWriter<v1::ExportRunResponse>* writer) override;
  grpc::Status TraceSteps(grpc::ServerContext* context, const v1::TraceStepsRequest* request,
                          v1::TraceStepsResponse* response) override;

 private:
  template <typename Request, typename Response>
  grpc::Status Answer(absl::StatusOr<Response> (*query)(store::Database&, const Request&),
                      const grpc::ServerContext& context, const Request& request,
                      Response& response) const;

  std::filesystem::path data_directory_;
  IngestLoop* loop_;
  Gate gate_;
};

}  // namespace rankmem::rpc
