#include <algorithm>
#include <cmath>
#include <map>

#include "aggregator/model/largest.h"
#include "aggregator/model/planned.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/query/attribution.h"
#include "aggregator/query/outliers.h"
#include "aggregator/query/queries.h"
#include "aggregator/query/routing.h"
#include "aggregator/query/selection.h"

namespace rankmem::query {
namespace {

constexpr int kMaxExplainedOutliers = 16;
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

// An outlier's record, and that of the peer that it is compared with.
struct ComparedPair {
  const history::StepRecord* own = nullptr;
  const history::StepRecord* peer = nullptr;
};

absl::StatusOr<bool> IsDueToRouting(history::Reader& history, const ComparedPair& pair,
                                    const v1::Outlier& outlier, const SiteTable& sites) {
  const Breakdown excess(outlier.categories());
  if (2 * BatchBytesOf(excess) < excess.total()) return false;
  RANKMEM_ASSIGN_OR_RETURN(const auto own, history.ReadGroupedChunks(pair.own->key, sites.size()));
  RANKMEM_ASSIGN_OR_RETURN(const auto peer,
                           history.ReadGroupedChunks(pair.peer->key, sites.size()));
  return JudgeRouting({own, pair.own->device}, {peer, pair.peer->device}, outlier.excess_bytes(),
                      sites) == Routing::kIsTheCause;
}

// A NotFoundError or a ResourceExhaustedError means that the detail is deleted or too large.
absl::Status ExplainOutlier(history::Reader& history, const Selection& selection,
                            const ComparedPair& pair, const SiteTable& sites,
                            v1::Outlier& outlier) {
  RANKMEM_ASSIGN_OR_RETURN(const auto own, PartsOf(history, *pair.own, sites));
  RANKMEM_ASSIGN_OR_RETURN(const auto usual, PartsOf(history, *pair.peer, sites));
  const std::vector<v1::Site> excess =
      Largest(ExcessBySite(GroupBySite(own, sites), GroupBySite(usual, sites)), &v1::Site::bytes,
              kMaxSitesPerOutlier);
  outlier.mutable_sites()->Add(excess.begin(), excess.end());
  if (!HasExperts(PlacementOf(selection, outlier.rank()))) return absl::OkStatus();
  RANKMEM_ASSIGN_OR_RETURN(const bool routing, IsDueToRouting(history, pair, outlier, sites));
  if (routing) outlier.set_cause("routing");
  return absl::OkStatus();
}

absl::Status AddOutliers(history::Reader& history, const Selection& selection,
                         std::vector<ComparedPair> pairs, v1::CompareRanksResponse& response) {
  if (pairs.empty()) return absl::OkStatus();
  RANKMEM_ASSIGN_OR_RETURN(const SiteTable sites, history.ReadSites(selection.attempt.run));
  const auto excess_of = [](const ComparedPair& pair) {
    return pair.own->summary.peak_bytes() - pair.peer->summary.peak_bytes();
  };
  for (const ComparedPair& pair : Largest(std::move(pairs), excess_of)) {
    v1::Outlier& outlier = *response.add_outliers() =
        DescribeOutlier(pair.own->summary, pair.peer->summary);
    if (response.outliers_size() > kMaxExplainedOutliers) continue;
    const absl::Status status = ExplainOutlier(history, selection, pair, sites, outlier);
    if (!absl::IsNotFound(status) && !absl::IsResourceExhausted(status))
      RANKMEM_RETURN_IF_ERROR(status);
  }
  return absl::OkStatus();
}

using RankRows = std::vector<const history::StepRecord*>;

std::vector<uint64_t> PeaksOf(const RankRows& rows) {
  std::vector<uint64_t> peaks;
  for (const history::StepRecord* row : rows) peaks.push_back(row->summary.peak_bytes());
  return peaks;
}

v1::Spread SpreadOf(const RankRows& rows) {
  std::vector<uint64_t> peaks = PeaksOf(rows);
  std::ranges::sort(peaks);
  v1::Spread spread;
  spread.set_min_bytes(peaks.front());
  spread.set_median_bytes(peaks[(peaks.size() - 1) / 2]);
  spread.set_max_bytes(peaks.back());
  spread.set_spread_bytes(peaks.back() - peaks.front());
  return spread;
}

v1::PeerGroup DescribeGroup(const PeerGroups::Group& group, const RankRows& rows) {
  v1::PeerGroup described;
  described.set_name(group.name);
  described.mutable_stages()->Add(group.stages.begin(), group.stages.end());
  if (group.microbatches_in_flight > 0)
    described.set_microbatches_in_flight(group.microbatches_in_flight);
  if (group.data_parallel_size > 0) described.set_data_parallel_size(group.data_parallel_size);
  for (const history::StepRecord* row : rows) described.add_ranks(row->key.rank);
  *described.mutable_spread() = SpreadOf(rows);
  const history::StepRecord* highest =
      std::ranges::max(rows, {}, [](const auto* row) { return row->summary.peak_bytes(); });
  described.set_highest_rank(highest->key.rank);
  *described.mutable_at_peak() = highest->summary.at_peak();
  return described;
}

// A group in which a rank has run out of memory needed more than its peak shows.
void MarkLimitingGroup(const std::vector<history::StepRecord>& rows, const PeerGroups& peers,
                       v1::CompareRanksResponse& response) {
  if (response.peer_groups_size() < 2) return;
  const auto fullest = std::ranges::max_element(rows, {}, [](const history::StepRecord& row) {
    const v1::Step& step = row.summary;
    return std::pair(step.has_failed_allocation() && !step.failed_allocation().recovered(),
                     step.peak_bytes());
  });
  for (v1::PeerGroup& group : *response.mutable_peer_groups())
    group.set_limits_job(group.name() == peers.Of(fullest->key.rank).name);
}

void AddMissingAndTroubledRanks(const Selection& selection, v1::CompareRanksResponse& response) {
  // Of a plan's ranks, only those that were run can be missing.
  const bool is_plan =
      std::ranges::any_of(selection.ranks, IsPlanned, &history::RankRecord::description);
  std::vector<bool> present(selection.attempt.world_size, is_plan);
  for (const history::RankRecord& row : selection.ranks) present.at(row.description.rank()) = false;
  for (const v1::Step& rank : response.ranks()) present.at(rank.rank()) = true;
  for (uint32_t rank = 0; rank < present.size(); ++rank) {
    if (!present[rank]) response.add_missing_ranks(rank);
  }
  for (const history::RankRecord& row : selection.ranks) {
    const v1::Rank& rank = row.description;
    if (rank.has_failed_allocation() || rank.ending() >= v1::ENDING_VANISHED ||
        rank.lost_events() > 0 || rank.late_start()) {
      (*response.add_troubled_ranks() = rank).clear_placement();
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
  const PeerGroups peers = PeersOf(selection);
  RankRows all;
  std::map<size_t, RankRows> by_group;
  for (const history::StepRecord& row : rows) {
    v1::Step& rank = *response.add_ranks() = row.summary;
    rank.set_peer_group(peers.Of(row.key.rank).name);
    all.push_back(&row);
    by_group[peers.IndexOf(row.key.rank)].push_back(&row);
  }
  *response.mutable_spread() = SpreadOf(all);
  std::vector<ComparedPair> pairs;
  for (const auto& [index, members] : by_group) {
    *response.add_peer_groups() = DescribeGroup(peers.all()[index], members);
    const Outliers outliers = FindOutliers(PeaksOf(members), ratio);
    for (const size_t i : outliers.indices) pairs.push_back({members[i], members[outliers.median]});
  }
  MarkLimitingGroup(rows, peers, response);
  RANKMEM_RETURN_IF_ERROR(AddOutliers(history, selection, std::move(pairs), response));
  AddMissingAndTroubledRanks(selection, response);
  return response;
}

}  // namespace rankmem::query
