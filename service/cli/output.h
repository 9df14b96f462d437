// The two ends of a command that reads: the request that it makes, and the answer that it prints.
#pragma once

#include <google/protobuf/message.h>

#include <filesystem>
#include <string>

#include "proto/wire/protocol.h"
#include "service/cli/commands.h"
#include "service/rpc/query_client.h"

namespace rankmem::cli {

using Stub = rpc::QueryClient::Stub;

// `chosen`, or the default if that is empty.
std::filesystem::path DataDirectory(const std::string& chosen);
rpc::QueryClient Connect(const Source& source);

template <typename Request>
Request RequestFor(const Query& query) {
  Request request;
  request.set_run(wire::ValidUtf8(query.run));
  if (query.attempt) request.set_attempt(*query.attempt);
  if constexpr (requires { request.set_rank(0); }) {
    if (query.rank) request.set_rank(*query.rank);
  }
  if constexpr (requires { request.set_step(0); }) {
    if (query.step) request.set_step(*query.step);
  }
  if constexpr (requires { request.device(); }) request.set_device(wire::ValidUtf8(query.device));
  return request;
}

absl::StatusOr<std::string> ToJson(const google::protobuf::Message& message, bool indented);

// These write to standard output, and fail if that does not take it all.
absl::Status Print(const std::string& text);
absl::Status PrintJson(const google::protobuf::Message& message);

}  // namespace rankmem::cli
