#include "client/transport/channel.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/security/credentials.h>

#include <cstdlib>

#include "client/transport/quoting.h"
#include "proto/wire/protocol.h"

namespace rankmem::transport {

std::shared_ptr<grpc::Channel> Connect(const Target& target) {
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, std::getenv("RANKMEM_USE_PROXY") ? 1 : 0);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, static_cast<int>(wire::kKeepaliveInterval.count()));
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 200);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 2000);
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // each channel has its own connection
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);  // which would keep a copy of what is sent
  arguments.SetMaxReceiveMessageSize(64 * 1024 * 1024);
  const ClientSecurity& security = target.security;
  const auto credentials =
      security.tls ? grpc::SslCredentials({security.authority, security.key, security.certificate})
                   : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(target.address, credentials, arguments);
}

void AddMetadata(grpc::ClientContext& context, const Target& target, const std::string& run) {
  if (!target.security.token.empty())
    context.AddMetadata("authorization", "Bearer " + target.security.token);
  if (!run.empty())
    context.AddMetadata(wire::kRunMetadataKey, PercentEncode(run.substr(0, wire::kMaxNameBytes)));
}

}  // namespace rankmem::transport
