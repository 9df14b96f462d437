#include "aggregator/model/status_macros.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/paging.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {

absl::StatusOr<v1::ExplainPeakResponse> ExplainPeak(history::Reader& history,
                                                    const v1::ExplainPeakRequest& request) {
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, SelectorOf(request)));
  v1::ExplainPeakResponse response;
  response.set_run(request.run());
  notices::Attach(selection.notices, response);
  *response.mutable_step() = selection.peak.summary;
  if (request.by() == v1::GROUPING_CATEGORY) return response;

  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  RANKMEM_ASSIGN_OR_RETURN(const auto parts, PartsOf(history, selection.peak, sites));
  if (request.by() == v1::GROUPING_MODULE) {
    MoveInto(GroupByModule(parts, sites), *response.mutable_modules());
  } else if (request.by() == v1::GROUPING_OP) {
    MoveInto(GroupByOp(parts, sites), *response.mutable_ops());
  } else if (request.by() == v1::GROUPING_MODEL) {
    MoveInto(GroupByModel(parts, sites), *response.mutable_models());
  } else if (request.by() == v1::GROUPING_TAG) {
    MoveInto(GroupByTag(parts, sites), *response.mutable_tags());
  } else {
    MoveInto(GroupBySite(parts, sites), *response.mutable_sites());
  }
  return response;
}

}  // namespace rankmem::query
