#include <random>

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

// Training whose later categories depend on what its first step teaches, cut into small batches.
void WriteTraining(ScriptedRank& rank, std::mt19937& random) {
  const uint32_t load = rank.Line("train.py", 1);
  const uint32_t loss = rank.Line("train.py", 2);
  const uint32_t model = rank.Frame(v1::FRAME_KIND_MODULE, "net");
  const auto weight = rank.WithRole(rank.Allocate(7), v1::ROLE_PARAMETER, "net.weight");
  const auto make = [&](int step, uint32_t site, std::initializer_list<ScriptedRank::Id> operands) {
    if (random() % 2 == 0) rank.Cut();
    const uint64_t bytes = 1 + random() % 100;
    return step == 0 ? rank.Operator(site, operands, bytes) : rank.Allocate(bytes, site);
  };
  for (int step = 0; step < 12; ++step) {
    const auto input = make(step, load, {});
    const auto hidden = make(step, model, {input, weight});
    rank.Add({.kind = v1::EVENT_KIND_FREE_IN_CALL, .allocation = rank.Allocate(500, model)});
    rank.Add({.kind = v1::EVENT_KIND_RESERVED, .bytes = random() % 1000, .device = 1});
    if (step == 5) rank.Add({.kind = v1::EVENT_KIND_FAIL, .bytes = 9999, .site = loss});
    make(step, loss, {hidden});
    rank.Free(input);
    rank.Free(hidden);
    rank.EndStep();
  }
  rank.End();
}

class CrashTest : public AggregatorTest, public testing::WithParamInterface<int> {
 protected:
  std::vector<std::string> TakeStepsAndStartOver() {
    std::vector<std::string> steps;
    for (const v1::Step& step : Steps()) steps.push_back(step.SerializeAsString());
    v1::DeleteRunRequest request;
    request.set_run("run");
    EXPECT_TRUE(ingestor_->DeleteRun(request).ok() && ingestor_->Commit(now_ns_).ok());
    return steps;
  }
};

TEST_P(CrashTest, TheStoredStepsEqualThoseOfAnUndisturbedRun) {
  std::mt19937 random(GetParam());
  ScriptedRank rank;
  WriteTraining(rank, random);
  Play(rank);
  const std::vector<std::string> undisturbed = TakeStepsAndStartOver();

  const auto crash = [&] { random() % 2 == 0 ? Restart() : RestartWithoutRecovery(); };
  for (uint64_t acknowledged = 0; acknowledged < rank.batches().size(); crash()) {
    Ingestor::Connection connection;
    ASSERT_EQ(Greet(connection, rank.hello).value().acknowledged(), acknowledged);
    for (auto left = random() % 6; left > 0 && acknowledged < rank.batches().size(); --left) {
      acknowledged = Send(connection, rank.batches()[acknowledged]).value().acknowledged();
    }
    if (acknowledged == rank.batches().size()) continue;
    v1::IngestRequest uncommitted;
    *uncommitted.add_batches() = rank.batches()[acknowledged];
    ASSERT_TRUE(Receive(connection, uncommitted).ok());
  }
  EXPECT_EQ(TakeStepsAndStartOver(), undisturbed);
}

INSTANTIATE_TEST_SUITE_P(Seeds, CrashTest, testing::Range(0, 10));

using RecoveryTest = AggregatorTest;

TEST_F(RecoveryTest, WhatIsAcknowledgedIsStoredThoughRankAndAggregatorDieTogether) {
  ScriptedRank rank;
  for (const uint64_t bytes : {10, 20}) {
    rank.Allocate(bytes);
    rank.Cut();
  }
  Ingestor::Connection connection;
  ASSERT_TRUE(Greet(connection, rank.hello).ok());
  for (const v1::Batch& batch : rank.batches()) ASSERT_TRUE(Send(connection, batch).ok());
  Restart();
  EXPECT_EQ(Steps().at(0).peak_bytes(), 30);
}

// Leaves more ranks in the middle of a step of 30 bytes than are recovered at once.
class LargeRecoveryTest : public AggregatorTest {
 protected:
  static constexpr uint32_t kRanks = 2 * Ingestor::kRecoveriesAtOnce;

  LargeRecoveryTest() {
    for (uint32_t number = 0; number < kRanks; ++number) {
      ScriptedRank rank(number, kRanks);
      Ingestor::Connection connection;
      EXPECT_TRUE(Greet(connection, rank.hello).ok());
      for (const uint64_t bytes : {10, 20}) {
        rank.Allocate(bytes);
        rank.Cut();
        EXPECT_TRUE(Send(connection, rank.batches().back()).ok());
      }
    }
    Restart();
  }

  int64_t CountAfterATick(const char* sql) {
    ingestor_->Tick(now_ns_);
    EXPECT_TRUE(ingestor_->Commit(now_ns_).ok());
    return db().Number(sql).value();
  }
};

TEST_F(LargeRecoveryTest, TheTicksStoreWhatTheStartHasLeft) {
  const char* whole = "SELECT count(*) FROM steps WHERE peak_bytes = 30";
  EXPECT_EQ(db().Number(whole).value(), kRanks / 2);
  EXPECT_EQ(CountAfterATick(whole), kRanks);
}

TEST_F(LargeRecoveryTest, ARunThatIsDeletedMeanwhileStaysAway) {
  ASSERT_TRUE(ingestor_->DeleteRun(AboutTheRun<v1::DeleteRunRequest>()).ok());
  EXPECT_EQ(CountAfterATick("SELECT count(*) FROM runs"), 0);
}

TEST_F(RecoveryTest, AFullStoreAcknowledgesNothingAndLosesNothing) {
  ScriptedRank rank;
  for (int step = 0; step < 300; ++step) {
    rank.Allocate(1);
    rank.EndStep();
  }
  ASSERT_TRUE(db().Script("PRAGMA max_page_count = 1").ok());  // or as many as it has
  EXPECT_THAT(TryToPlay(rank), Fails(absl::StatusCode::kInternal, "full"));
  ASSERT_TRUE(db().Script("PRAGMA max_page_count = 100000").ok());
  Play(rank);

  const std::vector<v1::Step> steps = Steps();
  ASSERT_EQ(steps.size(), 301);
  for (size_t step = 0; step < 300; ++step) {
    EXPECT_EQ(steps[step].peak_bytes(), step + 1);
    EXPECT_TRUE(steps[step].complete());
  }
}

TEST_F(RecoveryTest, AMalformedStreamKeepsItsEarlierStepsAndHarmsNoOtherRank) {
  ScriptedRank bad(0, 2);
  bad.Allocate(5, bad.Line("\xFF.py", 1));
  bad.EndStep();
  bad.Free(77);
  EXPECT_FALSE(TryToPlay(bad).ok());
  ScriptedRank good(1, 2);
  good.Allocate(9);
  good.EndStep();
  Play(good);

  const auto comparison =
      query::CompareRanks(history(), AboutTheRun<v1::CompareRanksRequest>()).value();
  EXPECT_EQ(comparison.spread().spread_bytes(), 9 - 5);
  EXPECT_EQ(comparison.troubled_ranks(0).ending(), v1::ENDING_REFUSED);
  auto peak = AboutTheRun<v1::ExplainPeakRequest>();
  peak.set_rank(0);
  EXPECT_EQ(query::ExplainPeak(history(), peak).value().sites(0).file(), "\uFFFD.py");
}

}  // namespace
}  // namespace rankmem
