// Memory that is given back at the end of each epoch has no trend over the run, and the sample of
// an Evidence may have only one step of each epoch. These functions find the rise that a step is
// part of, and read a sample of that. They read a few dozen summaries however long an epoch is,
// keep no state, and run on the thread of the diagnosis.
#pragma once

#include <absl/functional/function_ref.h>

#include <string>
#include <vector>

#include "aggregator/diagnose/evidence.h"
#include "aggregator/diagnose/growth.h"

namespace rankmem::diagnose {

using FigureOfStep = absl::FunctionRef<uint64_t(const v1::Step&)>;

// Returns the figure in evenly spaced steps from `first` to `last`.
std::vector<Level> ReadLevels(Evidence& evidence, const TimeSeries& series, uint64_t first,
                              uint64_t last, FigureOfStep figure);

// Does the same for the longest stretch around `step` in which the figure does not fall.
std::vector<Level> ReadRise(Evidence& evidence, const TimeSeries& series, uint64_t step,
                            FigureOfStep figure);

// Returns whether `rise` is long enough to matter, and is only a part of the run.
bool IsWithinAnEpoch(const Evidence& evidence, const TimeSeries& series,
                     std::span<const Level> rise);

// Returns a sentence that says when it was. Precondition: IsWithinAnEpoch.
std::string DescribeEpoch(std::span<const Level> rise);

}  // namespace rankmem::diagnose
