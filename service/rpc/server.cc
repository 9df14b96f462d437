#include "service/rpc/server.h"

#include <absl/time/clock.h>
#include <fmt/format.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>

#include <chrono>

#include "aggregator/model/status_macros.h"
#include "aggregator/store/data_directory.h"
#include "proto/wire/protocol.h"
#include "service/metrics/catalogue.h"
#include "service/metrics/endpoint.h"
#include "service/metrics/watcher.h"
#include "service/rpc/address.h"
#include "service/rpc/ingest_service.h"
#include "service/rpc/query_service.h"

namespace rankmem::rpc {
namespace {

// For the queries under way. Ranks never hang up by themselves; they send again what is unanswered.
constexpr std::chrono::milliseconds kShutdownGrace{500};

constexpr int kMaxMessageBytes = 4 * 1024 * 1024;

void Configure(grpc::ServerBuilder& builder) {
  const auto keepalive_ms = static_cast<int>(wire::kKeepaliveInterval.count());
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // else two servers share a port
  // Else each connection keeps a buffer as large as its largest message.
  builder.AddChannelArgument(GRPC_ARG_TCP_MAX_READ_CHUNK_SIZE, 32 * 1024);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, keepalive_ms);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS,
                             keepalive_ms / 2);
}

}  // namespace

// Each part uses those above it.
struct Server::Parts {
  Parts(Gate loaded, std::unique_ptr<store::WritableStore> opened, const ServerOptions& options)
      : gate(std::move(loaded)),
        store(std::move(opened)),
        loop(store->database(), board, options.retention),
        queries(options.data_directory, &loop, gate) {}

  Gate gate;
  std::unique_ptr<store::WritableStore> store;
  LiveBoard board;
  IngestLoop loop;
  IngestService ingest{loop, gate};
  QueryService queries;
  std::optional<metrics::Watcher> watcher;
  std::unique_ptr<metrics::Endpoint> metrics;
  std::unique_ptr<grpc::Server> grpc;
};

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options) {
  RANKMEM_ASSIGN_OR_RETURN(Gate gate, Gate::Load(options.security));
  RANKMEM_ASSIGN_OR_RETURN(auto store, store::WritableStore::Open(options.data_directory));
  std::unique_ptr<Server> server(
      new Server(std::make_unique<Parts>(std::move(gate), std::move(store), options)));
  RANKMEM_RETURN_IF_ERROR(server->Listen(options.listen));
  if (!options.metrics_listen.empty()) RANKMEM_RETURN_IF_ERROR(server->ServeMetrics(options));
  RANKMEM_RETURN_IF_ERROR(server->parts_->store->Advertise(server->address_));
  return server;
}

Server::Server(std::unique_ptr<Parts> parts) : parts_(std::move(parts)) {}

Server::~Server() {
  if (parts_->grpc) parts_->grpc->Shutdown(std::chrono::system_clock::now() + kShutdownGrace);
}

absl::Status Server::Listen(const std::string& wanted) {
  RANKMEM_ASSIGN_OR_RETURN(
      Address address, FindListenAddress(wanted, "--listen", parts_->gate.CheckExposure(wanted)));
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder);
  builder.AddListeningPort(address.ToString(), parts_->gate.credentials(), &address.port);
  builder.RegisterService(&parts_->ingest).RegisterService(&parts_->queries);
  parts_->grpc = builder.BuildAndStart();
  if (!parts_->grpc) {
    return absl::UnavailableError(
        fmt::format("cannot listen on {}; check that --tls-key belongs to --tls-cert, or choose "
                    "another --listen",
                    wanted));
  }
  for (const char* name :
       {v1::IngestService::service_full_name(), v1::QueryService::service_full_name()}) {
    parts_->grpc->GetHealthCheckService()->SetServingStatus(name, true);
  }
  address_ = address.ToString();
  return absl::OkStatus();
}

absl::Status Server::ServeMetrics(const ServerOptions& options) {
  const std::string& wanted = options.metrics_listen;
  RANKMEM_ASSIGN_OR_RETURN(
      Address address,
      FindListenAddress(wanted, "--metrics-listen", parts_->gate.CheckMetricsExposure(wanted)));
  metrics::Endpoint::Accepts accepts;
  if (const Gate& gate = parts_->gate; gate.wants_token(wire::Purpose::kMetrics)) {
    accepts = [&gate](const std::string& password) {
      return gate.Accepts(wire::Purpose::kMetrics, password);
    };
  }
  metrics::Limits limits;
  limits.ranks = options.metrics_ranks.value_or(limits.ranks);
  const auto collect = [&board = parts_->board, directory = options.data_directory, limits] {
    return metrics::Describe(board.Read(absl::GetCurrentTimeNanos()),
                             metrics::ReadVitals(directory), limits);
  };
  RANKMEM_ASSIGN_OR_RETURN(parts_->metrics,
                           metrics::Endpoint::Start(address.ToString(), collect, accepts));
  parts_->watcher.emplace(options.data_directory, parts_->board, options.thresholds);
  address.port = parts_->metrics->port();
  metrics_address_ = address.ToString();
  return absl::OkStatus();
}

}  // namespace rankmem::rpc
