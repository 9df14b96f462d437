#include "aggregator/model/status_macros.h"
#include "aggregator/query/activity_peak.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/paging.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"
#include "aggregator/query/tensor_list.h"

namespace rankmem::query {

absl::StatusOr<v1::ExplainPeakResponse> ExplainPeak(history::Reader& history,
                                                    const v1::ExplainPeakRequest& request) {
  v1::ExplainPeakResponse response;
  if (request.by() == v1::GROUPING_TENSOR) {
    RANKMEM_ASSIGN_OR_RETURN(const auto tensors, ReadTensorsAtPeak(history, request, response));
    tensors->AddTo(response, 0, SIZE_MAX, SIZE_MAX);
    return response;
  }
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, SelectorOf(request)));
  response.set_run(request.run());
  notices::Attach(selection.notices, response);
  *response.mutable_step() = selection.peak.summary;
  const v1::Grouping by = request.by();
  if (by == v1::GROUPING_CATEGORY && request.activity().empty()) return response;

  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  RANKMEM_ASSIGN_OR_RETURN(
      const ActivityPeak peak,
      ReadChosenPeak(history, SelectorOf(request), selection, sites, request.activity()));
  *response.mutable_step() = peak.step;
  const std::vector<PeakPart>& parts = peak.parts;
  const bool by_default = by == v1::GROUPING_UNSPECIFIED || !v1::Grouping_IsValid(by);
  if (by == v1::GROUPING_MODULE) MoveInto(GroupByModule(parts, sites), *response.mutable_modules());
  if (by == v1::GROUPING_OP) MoveInto(GroupByOp(parts, sites), *response.mutable_ops());
  if (by_default || by == v1::GROUPING_SITE)
    MoveInto(GroupBySite(parts, sites), *response.mutable_sites());
  if (by_default || by == v1::GROUPING_MODEL)
    MoveInto(GroupByModel(parts, sites), *response.mutable_models());
  if (by_default || by == v1::GROUPING_TAG)
    MoveInto(GroupByTag(parts, sites), *response.mutable_tags());
  return response;
}

}  // namespace rankmem::query
