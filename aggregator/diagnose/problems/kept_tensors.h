// The checks for kept tensors and for running out of memory share this function, so that they give
// the same advice on a leak. It keeps no state, and runs on the thread of the diagnosis.
#pragma once

#include "aggregator/diagnose/growing_tensors.h"

namespace rankmem::diagnose {

v1::Finding DescribeKeptTensors(Evidence& evidence, const TimeSeries& series,
                                const GrowingTensors& leaked);

}  // namespace rankmem::diagnose
