// Each function here answers the RPC of the same name in query.proto, which documents it. An
// error's message names its cause and what to do about it. ExplainPeak, GetTree and CompareRuns
// return their whole answer, which a Pager cuts into pages.
//
// The query service calls the functions on gRPC's threads. They keep no state, and each call gets a
// reader of its own, which sees the history as it was at one moment.
#pragma once

#include <absl/status/statusor.h>

#include "aggregator/history/history.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::query {

absl::StatusOr<v1::ListRunsResponse> ListRuns(history::Reader& history,
                                              const v1::ListRunsRequest& request);

absl::StatusOr<v1::ListStepsResponse> ListSteps(history::Reader& history,
                                                const v1::ListStepsRequest& request);

// Does the same for an attempt that an earlier page has selected, and leaves out the notices.
absl::StatusOr<v1::ListStepsResponse> ListStepsOf(history::Reader& history, const Attempt& attempt,
                                                  const v1::ListStepsRequest& request);

absl::StatusOr<v1::CompareRanksResponse> CompareRanks(history::Reader& history,
                                                      const v1::CompareRanksRequest& request);

absl::StatusOr<v1::GetHeatMapResponse> GetHeatMap(history::Reader& history,
                                                  const v1::GetHeatMapRequest& request);

absl::StatusOr<v1::GetTimelineResponse> GetTimeline(history::Reader& history,
                                                    const v1::GetTimelineRequest& request);

absl::StatusOr<v1::ExplainPeakResponse> ExplainPeak(history::Reader& history,
                                                    const v1::ExplainPeakRequest& request);

absl::StatusOr<v1::GetTreeResponse> GetTree(history::Reader& history,
                                            const v1::GetTreeRequest& request);

absl::StatusOr<v1::GetLayoutResponse> GetLayout(history::Reader& history,
                                                const v1::GetLayoutRequest& request);

absl::StatusOr<v1::CompareRunsResponse> CompareRuns(history::Reader& history,
                                                    const v1::CompareRunsRequest& request);

}  // namespace rankmem::query
