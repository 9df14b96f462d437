// The rules by which placements become peer groups. tests/e2e/test_peer_groups.py has real jobs.

#include "aggregator/model/peer_groups.h"

#include "aggregator/model/words.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using testing::ElementsAre;
using testing::MatchesRegex;

using Placements = std::vector<std::optional<v1::Placement>>;

v1::Placement WithModel(uint64_t names = 1, uint64_t elements = 1000) {
  v1::Placement placement;
  placement.mutable_model()->set_names(names << 32U);
  placement.mutable_model()->set_shapes(elements << 40U);
  placement.mutable_model()->set_elements(elements);
  return placement;
}

v1::Placement OnStage(uint32_t stage) {
  v1::Placement placement = WithModel();
  placement.add_stages(stage);
  return placement;
}

v1::Placement AfterRank(uint32_t rank) {
  v1::Placement placement = WithModel();
  placement.set_previous_rank(rank);
  return placement;
}

PeerGroups GroupPlacements(const Placements& placements) {
  std::vector<PlacedRank> ranks;
  for (const std::optional<v1::Placement>& placement : placements)
    ranks.push_back({static_cast<uint32_t>(ranks.size()), placement ? &*placement : nullptr});
  return PeerGroups(ranks);
}

// Returns each group as its name and its ranks, such as `stage0: 0-1`.
std::vector<std::string> GroupsOf(const Placements& placements) {
  const PeerGroups peers = GroupPlacements(placements);
  std::vector<std::string> groups;
  for (const PeerGroups::Group& group : peers.all())
    groups.push_back(group.name + ": " + Ranges(group.ranks));
  return groups;
}

TEST(PeerGroupsTest, RanksWithoutPlacementsAreAllPeers) {
  EXPECT_THAT(GroupsOf(Placements(3)), ElementsAre("all: 0-2"));
  EXPECT_THAT(GroupsOf({WithModel(), std::nullopt, WithModel()}), ElementsAre("all: 0-2"));
}

TEST(PeerGroupsTest, ARankWithoutAPlacementIsPutIntoNoStage) {
  EXPECT_THAT(GroupsOf({OnStage(0), std::nullopt, OnStage(1)}),
              ElementsAre("unknown: 1", "stage0: 0", "stage1: 2"));
}

TEST(PeerGroupsTest, ChainsOfPreviousRanksGiveTheStagesInAnyOrderOfRanks) {
  EXPECT_THAT(
      GroupsOf({AfterRank(1), AfterRank(2), std::nullopt, WithModel(), AfterRank(3), AfterRank(4)}),
      ElementsAre("stage0: 2-3", "stage1: 1, 4", "stage2: 0, 5"));
}

TEST(PeerGroupsTest, ALoopBeginsAtItsLowestRank) {
  EXPECT_THAT(GroupsOf({AfterRank(3), AfterRank(3), AfterRank(1), AfterRank(2)}),
              ElementsAre("stage0: 1", "stage1: 2", "stage2: 3", "stage3: 0"));
  EXPECT_THAT(GroupsOf({AfterRank(0), WithModel()}), ElementsAre("all: 0-1"));
}

TEST(PeerGroupsTest, MegatronsDescriptionOfAGroupGivesTheStage) {
  Placements placements;
  for (const uint32_t position : {0, 0, 1, 1}) {
    v1::ProcessGroup& group = *placements.emplace_back(WithModel())->add_groups();
    group.set_name("PIPELINE_MODEL_PARALLEL_GROUP");
    group.set_position(position);
  }
  EXPECT_THAT(GroupsOf(placements), ElementsAre("stage0: 0-1", "stage1: 2-3"));
}

TEST(PeerGroupsTest, OtherNamesAreAnotherModelUnlessTheRanksAreReplicas) {
  Placements placements = {WithModel(1), WithModel(2)};
  EXPECT_THAT(GroupsOf(placements),
              ElementsAre(MatchesRegex("model-.{8}: 0"), MatchesRegex("model-.{8}: 1")));
  for (auto& placement : placements) placement->mutable_data_parallel_group()->set_size(2);
  EXPECT_THAT(GroupsOf(placements), ElementsAre("all: 0-1"));
}

TEST(PeerGroupsTest, OneRankWithALargerShardStaysAPeer) {
  EXPECT_THAT(GroupsOf({WithModel(), WithModel(), WithModel(1, 5000)}), ElementsAre("all: 0-2"));
}

TEST(PeerGroupsTest, GroupsNeverShareAName) {
  Placements placements(2, WithModel());
  for (const uint32_t stage : {0, 1, 2, 3}) {
    for (auto& placement : placements) placement->add_stages(stage);
  }
  placements[0]->add_stages(4);
  placements[1]->add_stages(5);
  EXPECT_THAT(GroupsOf(placements), ElementsAre("stage0+1+2+3+more: 0", "stage0+1+2+3+more#2: 1"));
}

TEST(PeerGroupsTest, AChainOfAHundredThousandRanksIsFollowed) {
  constexpr uint32_t kRanks = 100'000;
  Placements placements;
  for (uint32_t rank = 0; rank < kRanks; ++rank) placements.emplace_back(AfterRank(rank + 1));
  placements.back() = WithModel();
  EXPECT_EQ(GroupPlacements(placements).Of(0).name, "stage99999");
}

TEST(PeerGroupsTest, GroupsTakeTurns) {
  EXPECT_THAT(TakeTurns(std::vector{11, 12, 13, 21, 31, 32}, [](int item) { return item / 10; }),
              ElementsAre(11, 21, 31, 12, 32, 13));
}

class StoredPlacementsTest : public AggregatorTest {
 protected:
  void PlayStage(uint32_t number, const v1::Placement& placement, uint64_t bytes) {
    ScriptedRank rank(number, 4);
    rank.Free(rank.Allocate(bytes));
    rank.EndStep();
    *rank.last_batch().mutable_placement() = placement;
    rank.End();
    Play(rank);
  }

  v1::CompareRanksResponse Compare() {
    return query::CompareRanks(history(), AboutTheRun<v1::CompareRanksRequest>()).value();
  }
};

TEST_F(StoredPlacementsTest, OutliersOfAllGroupsComeLargestFirstAfterARestart) {
  PlayStage(0, OnStage(0), 90 * kMiB);
  PlayStage(1, OnStage(0), 92 * kMiB);
  PlayStage(2, OnStage(1), 14 * kMiB);
  PlayStage(3, OnStage(1), 10 * kMiB);
  Restart();
  const v1::CompareRanksResponse comparison = Compare();
  std::vector<std::tuple<uint32_t, uint32_t, uint64_t>> outliers;
  for (const v1::Outlier& outlier : comparison.outliers())
    outliers.emplace_back(outlier.rank(), outlier.reference_rank(), outlier.excess_bytes() / kMiB);
  EXPECT_THAT(outliers, ElementsAre(std::tuple(2, 3, 4), std::tuple(1, 0, 2)));
  EXPECT_TRUE(comparison.peer_groups(0).limits_job());
  EXPECT_FALSE(comparison.peer_groups(1).limits_job());
}

TEST_F(StoredPlacementsTest, APlacementBeyondTheLimitIsIgnored) {
  v1::Placement huge = OnStage(1);
  huge.add_groups()->set_name(std::string(wire::kMaxPlacementBytes, 'x'));
  PlayStage(0, huge, kMiB);
  EXPECT_EQ(Compare().ranks(0).peer_group(), "all");
}

}  // namespace
}  // namespace rankmem
