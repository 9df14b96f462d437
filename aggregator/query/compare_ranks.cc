#include <algorithm>
#include <cmath>

#include "aggregator/model/largest.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/outliers.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

constexpr size_t kMaxExplainedOutliers = 16;
constexpr size_t kMaxSitesPerOutlier = 20;

// Returns the record of each rank's fullest device in one step.
absl::StatusOr<std::vector<history::StepRecord>> SelectRanks(history::Reader& history,
                                                             const Selection& selection,
                                                             uint64_t step) {
  RANKMEM_ASSIGN_OR_RETURN(
      std::vector<history::StepRecord> rows,
      history.ReadSteps({selection.attempt.id, step, step, std::nullopt, selection.devices}));
  std::vector<history::StepRecord> fullest;
  for (history::StepRecord& row : rows) {
    if (fullest.empty() || fullest.back().key.rank != row.key.rank) {
      fullest.push_back(std::move(row));
    } else if (row.summary.peak_bytes() > fullest.back().summary.peak_bytes()) {
      fullest.back() = std::move(row);
    }
  }
  return fullest;
}

v1::Outlier DescribeOutlier(const v1::Step& rank, const v1::Step& reference) {
  const Breakdown own(rank.at_peak());
  const Breakdown usual(reference.at_peak());
  Breakdown excess;
  for (const Category c : kCategories) excess[c] = own[c] - std::min(own[c], usual[c]);
  v1::Outlier outlier;
  outlier.set_rank(rank.rank());
  outlier.set_excess_bytes(rank.peak_bytes() - reference.peak_bytes());
  outlier.set_reference_rank(reference.rank());
  *outlier.mutable_categories() = excess.ToProto();
  return outlier;
}

absl::Status AddOutliers(history::Reader& history, int64_t run,
                         const std::vector<history::StepRecord>& rows, const Outliers& outliers,
                         v1::CompareRanksResponse& response) {
  if (outliers.indices.empty()) return absl::OkStatus();
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(run));
  const auto sites_of =
      [&](const history::StepRecord& row) -> absl::StatusOr<std::vector<v1::Site>> {
    RANKMEM_ASSIGN_OR_RETURN(const auto parts, PartsOf(history, row, sites));
    return GroupBySite(parts, sites);
  };
  const history::StepRecord& reference = rows[outliers.median];
  const auto usual = sites_of(reference);

  for (size_t i = 0; i < outliers.indices.size(); ++i) {
    const history::StepRecord& row = rows[outliers.indices[i]];
    v1::Outlier& outlier = *response.add_outliers() =
        DescribeOutlier(row.summary, reference.summary);
    if (i >= kMaxExplainedOutliers) continue;
    if (absl::IsNotFound(usual.status())) continue;  // The detail has been deleted.
    RANKMEM_RETURN_IF_ERROR(usual.status());
    auto own = sites_of(row);
    if (absl::IsNotFound(own.status())) continue;
    RANKMEM_RETURN_IF_ERROR(own.status());
    const std::vector<v1::Site> excess =
        Largest(ExcessBySite(*std::move(own), *usual), &v1::Site::bytes, kMaxSitesPerOutlier);
    outlier.mutable_sites()->Add(excess.begin(), excess.end());
  }
  return absl::OkStatus();
}

void AddMissingAndTroubledRanks(const Selection& selection, v1::CompareRanksResponse& response) {
  std::vector<bool> present(selection.attempt.world_size);
  for (const v1::Step& rank : response.ranks()) present.at(rank.rank()) = true;
  for (uint32_t rank = 0; rank < present.size(); ++rank) {
    if (!present[rank]) response.add_missing_ranks(rank);
  }
  for (const history::RankRecord& row : selection.ranks) {
    const v1::Rank& rank = row.description;
    if (rank.has_failed_allocation() || rank.ending() >= v1::ENDING_VANISHED ||
        rank.lost_events() > 0 || rank.late_start()) {
      *response.add_troubled_ranks() = rank;
    }
  }
}

}  // namespace

absl::StatusOr<v1::CompareRanksResponse> CompareRanks(history::Reader& history,
                                                      const v1::CompareRanksRequest& request) {
  const double ratio =
      request.has_min_excess_ratio() ? request.min_excess_ratio() : kDefaultMinExcessRatio;
  if (!std::isfinite(ratio) || ratio < 0) {
    return absl::InvalidArgumentError("min_excess_ratio must be a number that is 0 or more");
  }
  RANKMEM_ASSIGN_OR_RETURN(const PeakSelection selection, SelectPeak(history, SelectorOf(request)));
  RANKMEM_ASSIGN_OR_RETURN(const auto rows,
                           SelectRanks(history, selection, selection.peak.key.step));

  v1::CompareRanksResponse response;
  response.set_run(request.run());
  notices::Attach(selection.notices, response);
  response.set_attempt(selection.attempt.number);
  response.set_step(selection.peak.key.step);
  std::vector<uint64_t> peaks;
  for (const history::StepRecord& row : rows) {
    *response.add_ranks() = row.summary;
    peaks.push_back(row.summary.peak_bytes());
  }
  const Outliers outliers = FindOutliers(peaks, ratio);
  const auto [least, most] = std::ranges::minmax(peaks);
  v1::Spread& spread = *response.mutable_spread();
  spread.set_min_bytes(least);
  spread.set_median_bytes(peaks[outliers.median]);
  spread.set_max_bytes(most);
  spread.set_spread_bytes(most - least);
  RANKMEM_RETURN_IF_ERROR(AddOutliers(history, selection.attempt.run, rows, outliers, response));
  AddMissingAndTroubledRanks(selection, response);
  return response;
}

}  // namespace rankmem::query
