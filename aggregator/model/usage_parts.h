// The parts of a breakdown, under the names that tables and metrics give them.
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

// These add up to the process and its workers.
std::vector<UsagePart> PartsOf(const v1::HostUsage& usage);
// These add up to the capacity.
std::vector<UsagePart> PartsOf(const v1::GpuUsage& usage);

// How much higher the step's peak could have been. Nothing if the limit is not known.
std::optional<uint64_t> HeadroomOf(const v1::Step& step);

inline std::optional<uint64_t> IfKnown(bool known, uint64_t bytes) {
  return known ? std::optional(bytes) : std::nullopt;
}

}  // namespace rankmem
