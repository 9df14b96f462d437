// Listen starts the gRPC server of an aggregator, with the settings that its ranks rely on. The
// Server calls it once at its start, and owns the result.
#pragma once

#include <absl/status/statusor.h>
#include <grpcpp/server.h>

#include <memory>

#include "service/rpc/address.h"
#include "service/rpc/ingest_service.h"
#include "service/rpc/query_service.h"

namespace rankmem::rpc {

// Serves both services, health checks and reflection on gRPC's own threads. If the port of
// `address` is 0, it is set to the one that was taken. The services must outlive the server.
absl::StatusOr<std::unique_ptr<grpc::Server>> Listen(Address& address,
                                                     const Authenticator& authenticator,
                                                     IngestService& ingest, QueryService& queries);

}  // namespace rankmem::rpc
