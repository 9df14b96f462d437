// Clients and the aggregator must agree on a few things that the .proto files cannot express, such
// as the protocol's version and its limits. This file has them, as constants and one pure function
// that any thread may use.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace rankmem::wire {

inline constexpr uint32_t kProtocolVersion = 1;

inline constexpr uint32_t kMaxWorldSize = 1'000'000;
inline constexpr size_t kMaxNameBytes = 256;  // of a run or a host

// This gRPC metadata key names a call's run, so that a proxy can route by it.
inline constexpr const char* kRunMetadataKey = "rankmem-run";

inline constexpr const char* kDefaultAggregator = "127.0.0.1:7460";

// An idle client pings this often. The server allows twice that rate.
inline constexpr std::chrono::milliseconds kKeepaliveInterval{20'000};

// Returns `text` with U+FFFD in place of each byte that is not part of valid UTF-8. Protobuf and
// Prometheus both reject a whole message over one such byte.
std::string ValidUtf8(std::string_view text);

}  // namespace rankmem::wire
