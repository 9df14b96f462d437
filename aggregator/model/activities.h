// An activity is what a job is busy with, such as training or evaluation. These functions treat all
// fields of v1::ActivityBytes alike. They keep no state, so any thread may call them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

#include "rankmem/v1/figures.pb.h"

namespace rankmem {

// Returns the name and the value of each field of `peaks`.
inline std::array<std::pair<std::string_view, uint64_t>, 5> ActivitiesOf(
    const v1::ActivityBytes& peaks) {
  return {{{"setup", peaks.setup()},
           {"training", peaks.training()},
           {"generation", peaks.generation()},
           {"evaluation", peaks.evaluation()},
           {"saving", peaks.saving()}}};
}

// Raises each field of `highest` to that of `peaks`.
inline void KeepHighest(const v1::ActivityBytes& peaks, v1::ActivityBytes& highest) {
  highest.set_setup(std::max(highest.setup(), peaks.setup()));
  highest.set_training(std::max(highest.training(), peaks.training()));
  highest.set_generation(std::max(highest.generation(), peaks.generation()));
  highest.set_evaluation(std::max(highest.evaluation(), peaks.evaluation()));
  highest.set_saving(std::max(highest.saving(), peaks.saving()));
}

}  // namespace rankmem
