// These functions open gRPC channels to an aggregator and prepare calls on them, in the same way
// for relays and for the command line. The caller owns the channel. They are thread-safe.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/client_context.h>

#include <memory>
#include <string>

#include "client/transport/security.h"

namespace rankmem::transport {

// A Target is an aggregator's address, with the credentials to present there.
struct Target {
  std::string address;  // HOST:PORT
  ClientSecurity security{};
};

// The channel reconnects within seconds, and ignores `http_proxy` unless RANKMEM_USE_PROXY is set.
std::shared_ptr<grpc::Channel> Connect(const Target& target);

// Adds the token, and the name of the run if the call is about one.
void AddMetadata(grpc::ClientContext& context, const Target& target, const std::string& run);

}  // namespace rankmem::transport
