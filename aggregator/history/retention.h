// Retention holds the limits on the history's size and age, which the user sets with --max-size and
// --max-age. It is a plain value. The Ingestor keeps a copy, and passes it to Writer::CleanUp on
// the ingest thread, which deletes what exceeds the limits.
#pragma once

#include <cstdint>

namespace rankmem::history {

struct Retention {
  uint64_t max_bytes = uint64_t{10} << 30U;
  // An attempt is deleted when none of its ranks has sent anything for this long.
  int64_t max_age_ns = int64_t{90} * 86'400'000'000'000;
};

}  // namespace rankmem::history
