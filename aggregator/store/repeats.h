// The tables of steps that repeat an original. steps.h reads them like any other.
#pragma once

#include <optional>

#include "aggregator/store/steps.h"
#include "rankmem/store/v1/store.pb.h"

namespace rankmem::store {

// Keeps the step's peak and segment for as long as a later step of the rank repeats it.
absl::Status WriteOriginal(Database& db, const StepKey& key, const v1::Original& layout);
// The step repeats the rank's last original.
absl::Status WriteRepeat(Database& db, const StepKey& key, int64_t start_ns,
                         const rankmem::v1::Timing& timing);

struct Repeat {
  StepKey original;
  int64_t start_ns = 0;
  rankmem::v1::Timing timing{};
  v1::Original layout{};

  // Gives the original's segment this step's times.
  absl::Status Retime(Segment& segment) const;
};

// Nothing if the step is no repeat, or has been thinned out.
absl::StatusOr<std::optional<Repeat>> ReadRepeat(Database& db, const StepKey& key);

}  // namespace rankmem::store
