#include "service/rpc/listener.h"

#include <fmt/format.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include "proto/wire/protocol.h"

namespace rankmem::rpc {
namespace {

constexpr int kMaxMessageBytes = 4 * 1024 * 1024;

void Configure(grpc::ServerBuilder& builder) {
  const auto keepalive_ms = static_cast<int>(wire::kKeepaliveInterval.count());
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // else two servers share a port
  // Else each connection keeps a buffer as large as its largest message.
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 32 * 1024);
  // Else gRPC reads megabytes ahead from each rank with a backlog, which is better left in its
  // spool.
  builder.AddChannelArgument(GRPC_ARG_HTTP2_BDP_PROBE, 0);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive_ms);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             keepalive_ms / 2);
}

}  // namespace

absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(Address& address,
                                                     const Authenticator& authenticator,
                                                     IngestService& ingest, QueryService& queries) {
  const std::string wanted = address.ToString();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder);
  builder.AddListeningPort(wanted, authenticator.credentials(), &address.port);
  builder.RegisterService(&ingest).RegisterService(&queries);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  if (!server) {
    return absl::UnavailableError(
        fmt::format("cannot listen on {}; check that --tls-key belongs to --tls-cert, or choose "
                    "another --listen",
                    wanted));
  }
  for (const char* name :
       {v1::IngestService::service_full_name(), v1::QueryService::service_full_name()}) {
    server->GetHealthCheckService()->SetServingStatus(name, true);
  }
  return server;
}

}  // namespace rankmem::rpc
