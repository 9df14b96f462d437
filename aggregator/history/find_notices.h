// Works out an attempt's notices (see model/notices.h) from what the history has of it. They are
// not stored, because steps that are missing now may still arrive. A new kind of notice needs a
// field in notices.proto, and a sentence here.
#pragma once

#include <span>

#include "aggregator/history/history.h"
#include "aggregator/model/notices.h"

namespace rankmem {

// `ranks` is what Reader::ReadRanks returns for the attempt.
absl::StatusOr<v1::Notices> FindNotices(history::Reader& history, const Attempt& attempt,
                                        std::span<const history::RankRecord> ranks);
absl::StatusOr<v1::Notices> FindNotices(history::Reader& history, const Attempt& attempt);

}  // namespace rankmem
