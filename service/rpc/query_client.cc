#include "service/rpc/query_client.h"

#include <fmt/format.h>
#include <grpcpp/server_builder.h>

#include <chrono>

#include "aggregator/ingest/ingestor.h"
#include "proto/wire/channel.h"
#include "proto/wire/protocol.h"
#include "service/rpc/status.h"

namespace rankmem::rpc {

constexpr std::chrono::seconds kCallDeadline{120};

QueryClient QueryClient::ForAggregator(std::string address) {
  QueryClient client;
  client.stub_ = v1::QueryService::NewStub(wire::Connect(address));
  client.address_ = std::move(address);
  return client;
}

QueryClient QueryClient::ForDirectory(std::filesystem::path data_directory) {
  QueryClient client;
  client.service_ = std::make_unique<QueryService>(std::move(data_directory));
  client.server_ = grpc::ServerBuilder().RegisterService(client.service_.get()).BuildAndStart();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  client.stub_ = v1::QueryService::NewStub(client.server_->InProcessChannel(arguments));
  return client;
}

void QueryClient::Prepare(grpc::ClientContext& context, const std::string& run) {
  context.set_deadline(std::chrono::system_clock::now() + kCallDeadline);
  if (run.empty()) return;
  context.AddMetadata(wire::kRunMetadataKey,
                      wire::PercentEncode(run.substr(0, Ingestor::kMaxNameBytes)));
}

absl::Status QueryClient::Explain(const grpc::Status& status) const {
  if (address_.empty()) return FromGrpc(status);
  switch (status.error_code()) {
    case grpc::UNAVAILABLE:
    case grpc::DEADLINE_EXCEEDED: {
      // The end of gRPC's message is the system's own word, such as "Connection refused".
      const std::string& detail = status.error_message();
      const size_t last = detail.rfind(": ");
      return absl::UnavailableError(
          fmt::format("no aggregator answers at {} ({}); start one with `rankmem serve`, or read "
                      "its --data-dir",
                      address_, last == std::string::npos ? detail : detail.substr(last + 2)));
    }
    case grpc::UNIMPLEMENTED:
      return absl::UnimplementedError(fmt::format(
          "{} does not know this query; check the address, or upgrade that aggregator", address_));
    default:
      return FromGrpc(status);
  }
}

}  // namespace rankmem::rpc
