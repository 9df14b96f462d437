// A Pager answers the paged RPCs whose pages have work in common, so that all pages together cost
// what one whole answer does.
//
// A first page is always computed afresh. If more pages follow, the Pager keeps the answer, and its
// token is `POSITION:FINGERPRINT`, where the fingerprint is a hash of that answer. Later pages are
// cut from the kept answer, and so fit the first even if the job has gone on. If the answer is no
// longer kept, as after a restart, it is computed again, and the call is aborted only if the
// fingerprint then differs. A token without a fingerprint is a position in the present answer.
//
// The query service owns it. It is thread-safe.
#pragma once

#include "aggregator/query/kept_answers.h"
#include "aggregator/query/queries.h"

namespace rankmem::query {

class Pager {
 public:
  static constexpr size_t kMaxKeptBytes = size_t{128} << 20U;

  explicit Pager(size_t max_kept_bytes = kMaxKeptBytes) : kept_(max_kept_bytes) {}

  absl::StatusOr<v1::ExplainPeakResponse> Page(history::Reader& history,
                                               const v1::ExplainPeakRequest& request);
  absl::StatusOr<v1::GetTreeResponse> Page(history::Reader& history,
                                           const v1::GetTreeRequest& request);
  absl::StatusOr<v1::CompareRunsResponse> Page(history::Reader& history,
                                               const v1::CompareRunsRequest& request);
  // A run can have more steps than fit in memory, so each page reads its own. What is kept is the
  // run's notices, which take a look at every rank. The first and the last page find them afresh.
  absl::StatusOr<v1::ListStepsResponse> Page(history::Reader& history,
                                             const v1::ListStepsRequest& request);

 private:
  KeptAnswers kept_;
};

}  // namespace rankmem::query
