// The limits that the user sets for the history with --max-size and --max-age.
#pragma once

#include <cstdint>

namespace rankmem::history {

struct Retention {
  uint64_t max_bytes = uint64_t{10} << 30U;
  // An attempt is deleted when none of its ranks has sent anything for this long.
  int64_t max_age_ns = int64_t{90} * 86'400'000'000'000;
};

}  // namespace rankmem::history
