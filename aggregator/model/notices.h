// Notices say what a reader must know before trusting a run's figures: that the run is simulated,
// or that some of its steps are missing. Each response carries them, and every output shows those
// of its response with the functions here. history/find_notices.h works them out.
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

// Those that are present, in the order of their fields.
std::vector<Notice> List(const v1::Notices& notices);

// Such as `simulated, missing steps`, for where the sentences do not fit. It leaves out that a run
// has not ended, which is true of every live one.
std::string Labels(const v1::Notices& notices);
// `name`, followed by the labels in brackets if there are any.
std::string WithLabels(const std::string& name, const v1::Notices& notices);

// A response about a run that has no notices does not have the field at all.
void Attach(const v1::Notices& notices, auto& response) {
  if (notices.ByteSizeLong() > 0) response.mutable_notices()->MergeFrom(notices);
}

}  // namespace rankmem::notices
