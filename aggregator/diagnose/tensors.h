// A check names the lines that a finding's memory comes from. AddTensors then looks up which
// tensors those are. Diagnose calls it once the findings are complete, on its own thread.
#pragma once

#include <vector>

#include "aggregator/diagnose/evidence.h"
#include "rankmem/v1/findings.pb.h"

namespace rankmem::diagnose {

// Gives each finding the largest tensors from its sites, with one example of those that are alike.
// To the summary of a spike that a long batch has caused, it adds the shape of that batch.
void AddTensors(Evidence& evidence, std::vector<v1::Finding>& findings);

}  // namespace rankmem::diagnose
