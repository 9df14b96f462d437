// Notices say what a user must know before trusting a run's figures: that the run is simulated,
// or that some of its steps are missing. history/find_notices.h works them out, each response
// carries them, and every output shows them with the functions here. The functions keep no state,
// so any thread may call them.
#pragma once

#include <string>
#include <vector>

#include "rankmem/v1/notices.pb.h"

namespace rankmem::notices {

struct Notice {
  std::string kind;  // a field name of v1::Notices
  std::string text;
};

// Returns the notice that a run on simulated GPUs of this model has. The empty name gives none.
v1::Notices OfGpu(const std::string& simulated_gpu);

// Returns the notices that are present, in the order of their fields.
std::vector<Notice> List(const v1::Notices& notices);

// Returns short labels such as `simulated, missing steps`, for places where the sentences do not
// fit. The labels leave out that a run has not ended, which is true of every live run.
std::string Labels(const v1::Notices& notices);
// Returns `name`, followed by the labels in brackets if there are any.
std::string WithLabels(const std::string& name, const v1::Notices& notices);

// Adds the notices to a response. If there are none, the response's field stays absent.
void Attach(const v1::Notices& notices, auto& response) {
  if (notices.ByteSizeLong() > 0) response.mutable_notices()->MergeFrom(notices);
}

}  // namespace rankmem::notices
