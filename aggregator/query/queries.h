// The answers of v1::QueryService, as functions of a snapshot of the store. An error's message
// names its cause and what to do about it.
#pragma once

#include <absl/status/statusor.h>

#include "aggregator/store/database.h"
#include "rankmem/v1/query.pb.h"

namespace rankmem::query {

absl::StatusOr<v1::ListRunsResponse> ListRuns(store::Database& db,
                                              const v1::ListRunsRequest& request);

absl::StatusOr<v1::ListStepsResponse> ListSteps(store::Database& db,
                                                const v1::ListStepsRequest& request);

absl::StatusOr<v1::CompareRanksResponse> CompareRanks(store::Database& db,
                                                      const v1::CompareRanksRequest& request);

absl::StatusOr<v1::GetHeatMapResponse> GetHeatMap(store::Database& db,
                                                  const v1::GetHeatMapRequest& request);

absl::StatusOr<v1::GetTimelineResponse> GetTimeline(store::Database& db,
                                                    const v1::GetTimelineRequest& request);

absl::StatusOr<v1::ExplainPeakResponse> ExplainPeak(store::Database& db,
                                                    const v1::ExplainPeakRequest& request);

absl::StatusOr<v1::GetTreeResponse> GetTree(store::Database& db, const v1::GetTreeRequest& request);

absl::StatusOr<v1::CompareRunsResponse> CompareRuns(store::Database& db,
                                                    const v1::CompareRunsRequest& request);

}  // namespace rankmem::query
