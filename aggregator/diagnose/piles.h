// Finds the lines whose tensors pile up.
#pragma once

#include <vector>

#include "aggregator/diagnose/evidence.h"

namespace rankmem::diagnose {

struct Piles {
  std::vector<v1::Site> sites;  // with what each has gained
  uint64_t bytes = 0;
  double bytes_per_step = 0;
  uint64_t first_step = UINT64_MAX;
  size_t sites_in_model = 0;  // how many different calls within the model are among them
};

// A line's tensors pile up if ever more of them are live at the end of a step, or if it makes one
// ever larger by concatenation. A batch that gets longer does neither. Reads each step of the
// track.
Piles FindPiles(Evidence& evidence, const Track& track);

}  // namespace rankmem::diagnose
