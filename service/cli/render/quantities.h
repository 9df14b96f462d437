// These functions read the sizes, durations and percentages that users type into flags and
// environment variables. They are thread-safe.
#pragma once

#include <absl/status/statusor.h>

#include <cstdint>
#include <optional>
#include <string>

namespace rankmem::cli {

// Reads a size such as `0`, `512MiB` or `1.5 GB`.
absl::StatusOr<uint64_t> ParseBytes(const std::string& text);
// Reads a duration such as `90d`, `12h`, `30m` or `5s`.
absl::StatusOr<int64_t> ParseDurationNs(const std::string& text);
// Returns 5 for `5%`.
std::optional<double> ParsePercent(const std::string& text);

}  // namespace rankmem::cli
