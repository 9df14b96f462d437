#pragma once

#include <grpcpp/channel.h>

#include <memory>
#include <string>

namespace rankmem::wire {

// A channel to the aggregator at HOST:PORT. It reconnects within seconds, and ignores `http_proxy`
// unless RANKMEM_USE_PROXY is set.
std::shared_ptr<grpc::Channel> Connect(const std::string& address);

}  // namespace rankmem::wire
