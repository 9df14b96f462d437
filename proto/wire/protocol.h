// What both ends of a connection must agree on, beyond the .proto files.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <string_view>

namespace rankmem::wire {

inline constexpr uint32_t kProtocolVersion = 1;

inline constexpr uint32_t kMaxWorldSize = 1'000'000;
inline constexpr size_t kMaxNameBytes = 256;  // of a run or a host

// The metadata key that names a call's run, so that a proxy can route by it.
inline constexpr const char* kRunMetadataKey = "rankmem-run";

inline constexpr const char* kDefaultAggregator = "127.0.0.1:7460";

// How often an idle client pings. The server allows twice that rate.
inline constexpr std::chrono::milliseconds kKeepaliveInterval{20'000};

// `text` with U+FFFD in place of each byte that is not part of valid UTF-8. Protobuf and
// Prometheus both reject a whole message over one such byte.
std::string ValidUtf8(std::string_view text);

}  // namespace rankmem::wire
