// These functions list the parts of a host's or a GPU's memory, under the names that tables and
// metrics give them. docs/figures.md explains each part. The functions keep no state, so any thread
// may call them.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

struct UsagePart {
  std::string_view name;
  std::optional<uint64_t> bytes;  // absent if that is not known
};

// The host's parts add up to the memory of the process and its workers.
std::vector<UsagePart> PartsOf(const v1::HostUsage& usage);
// The GPU's parts add up to its capacity.
std::vector<UsagePart> PartsOf(const v1::GpuUsage& usage);

// Returns how much higher the step's peak could have been before memory ran out, or nothing if the
// limit is not known.
std::optional<uint64_t> HeadroomOf(const v1::Step& step);

inline std::optional<uint64_t> IfKnown(bool known, uint64_t bytes) {
  return known ? std::optional(bytes) : std::nullopt;
}

}  // namespace rankmem
