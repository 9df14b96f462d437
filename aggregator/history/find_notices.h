// FindNotices works out an attempt's notices, which warn the user that, for example, steps are
// missing (see model/notices.h). Notices are not stored, because missing steps may still arrive. A
// new kind of notice needs a field in notices.proto, and its sentence in find_notices.cc.
//
// The function keeps no state. Queries and the Ingestor call it on their own threads, each with its
// own history::Reader.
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
