// Notices say what a reader must know before trusting a run's figures: that the run is simulated,
// or that steps of it are missing. They are worked out from the store for each response, and every
// output shows those of its response. A new kind needs a field in notices.proto, and a sentence
// here.
#pragma once

#include <absl/status/statusor.h>

#include <span>
#include <string>
#include <vector>

#include "aggregator/store/runs.h"
#include "rankmem/v1/notices.pb.h"

namespace rankmem::notices {

struct Notice {
  std::string kind;  // a field name of v1::Notices
  std::string text;
};

// `ranks` are those that have reported to the attempt, in the order of rank.
absl::StatusOr<v1::Notices> Find(store::Database& db, const store::Attempt& attempt,
                                 std::span<const store::RankRow> ranks);
// The same, for a caller that has not read the ranks.
absl::StatusOr<v1::Notices> Find(store::Database& db, const store::Attempt& attempt);

// What can be told from a stream's Hello alone, without a store.
v1::Notices Find(const v1::Hello& hello);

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
