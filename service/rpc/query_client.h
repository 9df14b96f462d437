#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/server.h>

#include <filesystem>
#include <memory>
#include <string>

#include "rankmem/v1/query.grpc.pb.h"
#include "service/rpc/query_service.h"

namespace rankmem::rpc {

// Asks an aggregator, or a data directory through a service in this process, so that both give the
// same answers.
class QueryClient {
 public:
  using Stub = v1::QueryService::Stub;
  template <typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);

  static QueryClient ForAggregator(std::string address);
  static QueryClient ForDirectory(std::filesystem::path data_directory);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request) {
    std::string run;
    if constexpr (requires { request.run(); }) run = request.run();
    grpc::ClientContext context;
    Prepare(context, run);
    Response response;
    const grpc::Status status = (*stub_.*method)(&context, request, &response);
    if (!status.ok()) return Explain(status);
    return response;
  }

  // Joins all pages into one response.
  template <typename Request, typename Response>
  absl::StatusOr<Response> CallForAll(Method<Request, Response> method, Request request) {
    Response all;
    do {
      const absl::StatusOr<Response> page = Call(method, request);
      if (!page.ok()) return page.status();
      all.MergeFrom(*page);
      request.set_page_token(page->next_page_token());
    } while (!request.page_token().empty());
    all.clear_next_page_token();
    return all;
  }

 private:
  QueryClient() = default;
  static void Prepare(grpc::ClientContext& context, const std::string& run);
  absl::Status Explain(const grpc::Status& status) const;

  std::string address_;  // empty for a directory
  std::unique_ptr<QueryService> service_;
  std::unique_ptr<grpc::Server> server_;
  std::unique_ptr<Stub> stub_;
};

}  // namespace rankmem::rpc
