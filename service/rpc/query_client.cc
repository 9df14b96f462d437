#include "service/rpc/query_client.h"

#include <grpcpp/server_builder.h>

#include <chrono>

namespace rankmem::rpc {

constexpr std::chrono::hours kExportDeadline{6};

QueryClient QueryClient::ForAggregator(std::string address) {
  QueryClient client;
  const auto security = wire::ClientSecurity::FromEnvironment(wire::Purpose::kQuery);
  client.unusable_ = security.status();
  client.target_ = {std::move(address), security.value_or(wire::ClientSecurity{})};
  client.stub_ = v1::QueryService::NewStub(wire::Connect(client.target_));
  return client;
}

QueryClient QueryClient::ForDirectory(std::filesystem::path data_directory) {
  QueryClient client;
  client.target_.address = data_directory;
  client.service_ = std::make_unique<QueryService>(std::move(data_directory), nullptr, Gate());
  client.server_ = grpc::ServerBuilder().RegisterService(client.service_.get()).BuildAndStart();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  client.stub_ = v1::QueryService::NewStub(client.server_->InProcessChannel(arguments));
  return client;
}

void QueryClient::Prepare(grpc::ClientContext& context, const std::string& run,
                          std::chrono::seconds patience) const {
  context.set_deadline(std::chrono::system_clock::now() + patience);
  wire::AddMetadata(context, target_, run);
}

absl::Status QueryClient::Export(
    const v1::ExportRunRequest& request,
    absl::FunctionRef<absl::Status(const v1::ExportRunResponse&)> take) {
  if (!unusable_.ok()) return unusable_;
  grpc::ClientContext context;
  Prepare(context, request.run(), kExportDeadline);
  const auto reader = stub_->ExportRun(&context, request);
  absl::Status taken;
  for (v1::ExportRunResponse piece; taken.ok() && reader->Read(&piece);) taken = take(piece);
  if (!taken.ok()) context.TryCancel();
  const grpc::Status status = reader->Finish();
  return taken.ok() ? ExplainFailure(target_.address, status) : taken;
}

}  // namespace rankmem::rpc
