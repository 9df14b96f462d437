#include "service/rpc/query_client.h"

#include <grpcpp/server_builder.h>

#include <chrono>

#include "proto/wire/channel.h"
#include "proto/wire/protocol.h"

namespace rankmem::rpc {

constexpr std::chrono::hours kExportDeadline{6};

QueryClient QueryClient::ForAggregator(std::string address) {
  QueryClient client;
  client.stub_ = v1::QueryService::NewStub(wire::Connect(address));
  client.address_ = std::move(address);
  return client;
}

QueryClient QueryClient::ForDirectory(std::filesystem::path data_directory) {
  QueryClient client;
  client.address_ = data_directory;
  client.service_ = std::make_unique<QueryService>(std::move(data_directory), nullptr);
  client.server_ = grpc::ServerBuilder().RegisterService(client.service_.get()).BuildAndStart();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  client.stub_ = v1::QueryService::NewStub(client.server_->InProcessChannel(arguments));
  return client;
}

void QueryClient::Prepare(grpc::ClientContext& context, const std::string& run,
                          std::chrono::seconds patience) {
  context.set_deadline(std::chrono::system_clock::now() + patience);
  if (run.empty()) return;
  context.AddMetadata(wire::kRunMetadataKey,
                      wire::PercentEncode(run.substr(0, wire::kMaxNameBytes)));
}

absl::Status QueryClient::Export(
    const v1::ExportRunRequest& request,
    absl::FunctionRef<absl::Status(const v1::ExportRunResponse&)> take) {
  grpc::ClientContext context;
  Prepare(context, request.run(), kExportDeadline);
  const auto reader = stub_->ExportRun(&context, request);
  absl::Status taken;
  for (v1::ExportRunResponse piece; taken.ok() && reader->Read(&piece);) taken = take(piece);
  if (!taken.ok()) context.TryCancel();
  const grpc::Status status = reader->Finish();
  return taken.ok() ? ExplainFailure(address_, status) : taken;
}

}  // namespace rankmem::rpc
