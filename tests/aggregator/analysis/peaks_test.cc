#include <map>
#include <random>

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using PeakTest = AggregatorTest;
constexpr auto kInvalid = absl::StatusCode::kInvalidArgument;

TEST_F(PeakTest, IsTheMostThatIsLiveAtOnceAndNotTheSum) {
  ScriptedRank rank;
  rank.Free(rank.Allocate(100));
  const auto kept = rank.Allocate(70);
  rank.Allocate(50);
  rank.Free(kept);
  rank.EndStep();
  Play(rank);

  const v1::Step step = Steps().at(0);
  EXPECT_EQ(step.peak_bytes(), 120);
  EXPECT_EQ(step.end_bytes(), 50);
  EXPECT_EQ(step.allocations(), 3);
  EXPECT_EQ(step.peak_time_ns(), 4000);
  EXPECT_TRUE(step.complete() && step.finished());
}

TEST_F(PeakTest, IncludesWhatEarlierStepsLeft) {
  ScriptedRank rank;
  for (int step = 0; step < 3; ++step) {
    rank.Allocate(10);
    rank.Free(rank.Allocate(100));
    rank.EndStep();
  }
  Play(rank);

  const std::vector<v1::Step> steps = Steps();
  ASSERT_EQ(steps.size(), 4);
  EXPECT_EQ(steps[0].peak_bytes(), 110);
  EXPECT_EQ(steps[2].peak_bytes(), 130);
  EXPECT_EQ(steps[3].peak_bytes(), 30);
  EXPECT_FALSE(steps[3].finished());
}

TEST_F(PeakTest, IsFoundForEachDevice) {
  ScriptedRank rank;
  rank.Allocate(5);
  rank.Free(rank.Allocate(700, 0, /*device=*/2));
  rank.Add({.kind = v1::EVENT_KIND_RESERVED, .bytes = 2048, .device = 2});
  rank.Add({.kind = v1::EVENT_KIND_RESERVED, .bytes = 1024, .device = 2});
  rank.End();
  Play(rank);

  const std::vector<v1::Step> steps = Steps();
  ASSERT_EQ(steps.size(), 2);
  EXPECT_EQ(steps[0].peak_bytes(), 5);
  EXPECT_FALSE(steps[0].has_reserved_bytes());
  EXPECT_EQ(steps[1].device(), "cuda:1");
  EXPECT_EQ(steps[1].peak_bytes(), 700);
  EXPECT_EQ(steps[1].reserved_bytes(), 2048);
}

TEST_F(PeakTest, AFailedAllocationIsKeptWithWhatWasLiveThen) {
  ScriptedRank rank;
  const auto held = rank.Allocate(300);
  rank.Add({.kind = v1::EVENT_KIND_FAIL, .bytes = 999, .site = rank.Line("train.py", 7)});
  rank.Free(held);
  Play(rank);

  const v1::FailedAllocation failure = Steps().at(0).failed_allocation();
  EXPECT_EQ(failure.bytes(), 999);
  EXPECT_EQ(failure.live_bytes(), 300);
  EXPECT_EQ(failure.line(), 7);
}

TEST_F(PeakTest, SurvivesTheCuttingOfAVeryLongStep) {
  ScriptedRank rank;
  rank.Allocate(1);
  rank.Free(rank.Allocate(5000));
  for (size_t i = 0; i < AllocationTracker::kMaxChunkEvents / 2; ++i) rank.Free(rank.Allocate(2));
  rank.EndStep();
  Play(rank);

  const v1::Step step = Steps().at(0);
  EXPECT_EQ(step.peak_bytes(), 5001);
  EXPECT_EQ(step.at_peak().unknown(), 5001);
  EXPECT_EQ(step.allocations(), 2 + AllocationTracker::kMaxChunkEvents / 2);
  EXPECT_EQ(db().Number("SELECT count(*) FROM segments WHERE step = 0").value(), 2);
}

TEST_F(PeakTest, AGapMarksItsStepsAndTheNextAreExactAgain) {
  ScriptedRank rank;
  rank.EndStep();
  const auto old = rank.Allocate(10);
  rank.Resync(/*step=*/3, /*lost_events=*/42);
  rank.Add({.kind = v1::EVENT_KIND_RESTORE, .allocation = old, .bytes = 10});
  rank.EndStep();
  rank.Allocate(5);
  rank.EndStep();
  Play(rank);

  std::vector<bool> complete;
  for (const v1::Step& step : Steps()) complete.push_back(step.complete());
  EXPECT_THAT(complete, testing::ElementsAre(true, false, false, false, true, true));
  EXPECT_EQ(Steps().at(4).peak_bytes(), 15);
  EXPECT_EQ(query::ListRuns(history(), {}).value().runs(0).lost_events(), 42);
}

TEST_F(PeakTest, ADoubleFreeIsTheRanksFault) {
  ScriptedRank rank;
  const auto id = rank.Allocate(1);
  rank.Free(id);
  rank.Free(id);
  EXPECT_THAT(TryToPlay(rank), Fails(kInvalid, "not live"));
}

TEST_F(PeakTest, AnUndefinedSiteIsTheRanksFault) {
  ScriptedRank rank;
  rank.Allocate(1, /*site=*/9);
  EXPECT_THAT(TryToPlay(rank), Fails(kInvalid, "site that is not defined"));
}

TEST_F(PeakTest, AnAbsurdSizeIsTheRanksFault) {
  ScriptedRank rank;
  rank.Allocate(UINT64_MAX);
  EXPECT_THAT(TryToPlay(rank), Fails(kInvalid, "limit of 4 TiB"));
}

// Returns each step's peak, by the plainest possible count.
std::vector<uint64_t> WriteRandomSteps(ScriptedRank& rank, std::mt19937& random) {
  std::map<ScriptedRank::Id, uint64_t> live;
  std::vector<uint64_t> peaks = {0};
  for (int event = 0; event < 600; ++event) {
    const auto dice = random() % 100;
    if (dice < 50 || live.empty()) {
      const uint64_t bytes = 1 + random() % 1000;
      live[rank.Allocate(bytes)] = bytes;
    } else if (dice < 96) {
      const auto freed = std::next(live.begin(), static_cast<int>(random() % live.size()));
      rank.Free(freed->first);
      live.erase(freed);
    } else {
      rank.EndStep();
      peaks.push_back(0);
    }
    uint64_t total = 0;
    for (const auto& [id, bytes] : live) total += bytes;
    peaks.back() = std::max(peaks.back(), total);
    if (random() % 20 == 0) rank.Cut();
  }
  rank.End();
  return peaks;
}

class RandomStreamTest : public AggregatorTest, public testing::WithParamInterface<int> {};

TEST_P(RandomStreamTest, PeaksEqualANaiveCountUnderAnyBatchingAndResending) {
  std::mt19937 random(GetParam());
  ScriptedRank rank;
  const std::vector<uint64_t> expected = WriteRandomSteps(rank, random);

  // Each connection begins with some batches that were acknowledged already, and breaks early.
  for (size_t next = 0; next < rank.batches().size();) {
    Ingestor::Connection connection;
    ASSERT_TRUE(Greet(connection, rank.hello).ok());
    next -= std::min<size_t>(next, random() % 3);
    for (auto left = 1 + random() % 8; left > 0 && next < rank.batches().size(); --left) {
      ASSERT_TRUE(Send(connection, rank.batches()[next++]).ok());
    }
    ingestor_->Disconnect(connection, now_ns_);
  }

  std::vector<uint64_t> peaks;
  for (const v1::Step& step : Steps()) {
    peaks.push_back(step.peak_bytes());
    EXPECT_TRUE(step.complete());
    EXPECT_EQ(Breakdown(step.at_peak()).total(), step.peak_bytes());
  }
  EXPECT_EQ(peaks, expected);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomStreamTest, testing::Range(0, 20));

}  // namespace
}  // namespace rankmem
