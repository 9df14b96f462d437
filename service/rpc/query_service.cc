#include "service/rpc/query_service.h"

#include "aggregator/query/queries.h"
#include "aggregator/store/data_directory.h"
#include "service/rpc/status.h"

namespace rankmem::rpc {
namespace {

template <typename Request, typename Response>
grpc::Status Answer(absl::StatusOr<Response> (*query)(store::Database&, const Request&),
                    const std::filesystem::path& directory, const Request& request,
                    Response& response) {
  absl::StatusOr<store::Database> snapshot = store::OpenSnapshot(directory);
  if (!snapshot.ok()) return ToGrpc(snapshot.status());
  absl::StatusOr<Response> answer = query(*snapshot, request);
  if (!answer.ok()) return ToGrpc(answer.status());
  response = *std::move(answer);
  return grpc::Status::OK;
}

}  // namespace

grpc::Status QueryService::ListRuns(grpc::ServerContext* /*context*/,
                                    const v1::ListRunsRequest* request,
                                    v1::ListRunsResponse* response) {
  return Answer(query::ListRuns, data_directory_, *request, *response);
}

grpc::Status QueryService::ListSteps(grpc::ServerContext* /*context*/,
                                     const v1::ListStepsRequest* request,
                                     v1::ListStepsResponse* response) {
  return Answer(query::ListSteps, data_directory_, *request, *response);
}

grpc::Status QueryService::CompareRanks(grpc::ServerContext* /*context*/,
                                        const v1::CompareRanksRequest* request,
                                        v1::CompareRanksResponse* response) {
  return Answer(query::CompareRanks, data_directory_, *request, *response);
}

grpc::Status QueryService::GetTimeline(grpc::ServerContext* /*context*/,
                                       const v1::GetTimelineRequest* request,
                                       v1::GetTimelineResponse* response) {
  return Answer(query::GetTimeline, data_directory_, *request, *response);
}

grpc::Status QueryService::ExplainPeak(grpc::ServerContext* /*context*/,
                                       const v1::ExplainPeakRequest* request,
                                       v1::ExplainPeakResponse* response) {
  return Answer(query::ExplainPeak, data_directory_, *request, *response);
}

}  // namespace rankmem::rpc
