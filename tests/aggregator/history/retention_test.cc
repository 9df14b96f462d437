#include <random>

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using absl::StatusCode;

class RetentionTest : public AggregatorTest {
 protected:
  static constexpr uint64_t kSteps = 400;
  static constexpr uint64_t kTraced = 50;
  static constexpr uint64_t kRecord = 100;
  static constexpr uint64_t kHighest = 200;

  void PlayRun(const std::string& name, uint32_t seed = 1) {
    std::mt19937 random(seed);
    ScriptedRank rank;
    rank.hello.set_run(name);
    for (uint64_t step = 0; step < kSteps; ++step) {
      for (int i = 0; i < 2000; ++i) rank.Free(rank.Allocate(1 + random() % 100'000));
      rank.Free(rank.Allocate(step == kRecord || step == kHighest ? step * 1'000'000 : 100'000));
      if (step == kTraced) rank.Free(rank.Operator(0, {}, 1));
      rank.EndStep();
    }
    rank.End(v1::ENDING_VANISHED);
    Play(rank);
  }

  uint64_t UsedBytes() {
    return (db().Number("PRAGMA page_count").value() -
            db().Number("PRAGMA freelist_count").value()) *
           db().Number("PRAGMA page_size").value();
  }

  void ThinTo(uint64_t max_bytes) {
    retention_.max_bytes = max_bytes;
    Restart();
    ingestor_->Tick(now_ns_);
    ASSERT_TRUE(ingestor_->Commit(now_ns_).ok());
  }

  absl::Status TimelineOf(uint64_t step) {
    auto request = AboutTheRun<v1::GetTimelineRequest>();
    request.set_step(step);
    return query::GetTimeline(history(), request).status();
  }
};

TEST_F(RetentionTest, OrdinaryDetailGoesFirstAndEverySummaryStays) {
  PlayRun("run");
  const uint64_t limit = UsedBytes() / 3;
  ThinTo(limit);
  EXPECT_LE(UsedBytes(), limit);
  EXPECT_EQ(Steps().size(), kSteps + 1);
  EXPECT_THAT(TimelineOf(kTraced + 1), Fails(StatusCode::kNotFound, "has been deleted"));
  for (const uint64_t step : {kTraced, kRecord, kHighest, kSteps - 1})
    EXPECT_TRUE(TimelineOf(step).ok()) << step;
}

TEST_F(RetentionTest, TheHighestStepAndTheLastOnesOfTheLatestRunSurviveAnyLimit) {
  PlayRun("older");
  ++now_ns_;
  PlayRun("run");
  ThinTo(0);
  EXPECT_EQ(query::ListRuns(history(), {}).value().runs_size(), 1);
  EXPECT_EQ(Steps().size(), 4);
  for (const uint64_t step : {kHighest, kSteps - 1}) EXPECT_TRUE(TimelineOf(step).ok()) << step;
}

TEST_F(RetentionTest, ASilentRunExpiresButAConnectedOneDoesNot) {
  ScriptedRank silent;
  silent.hello.set_run("silent");
  Play(silent);
  Ingestor::Connection connection;
  ASSERT_TRUE(Greet(connection, ScriptedRank().hello).ok());
  const auto runs_after = [&](int64_t age_ns) {
    for (int tick = 0; tick < 3; ++tick) ingestor_->Tick(now_ns_ + age_ns);
    return query::ListRuns(history(), {}).value().runs_size();
  };
  EXPECT_EQ(runs_after(retention_.max_age_ns), 2);
  EXPECT_EQ(runs_after(retention_.max_age_ns + 1), 1);
}

TEST_F(RetentionTest, ADeletedRunLeavesNoRowAndNoSeries) {
  ScriptedRank rank;
  rank.Allocate(1, rank.Line("train.py", 1));
  Play(rank);
  Ingestor::Connection connection;
  ASSERT_TRUE(Greet(connection, rank.hello).ok());
  const auto request = AboutTheRun<v1::DeleteRunRequest>();
  EXPECT_THAT(ingestor_->DeleteRun(request).status(),
              Fails(StatusCode::kFailedPrecondition, "stop its job"));
  ingestor_->Disconnect(connection, now_ns_);
  ASSERT_TRUE(ingestor_->DeleteRun(request).ok());

  EXPECT_EQ(db().Number("SELECT (SELECT count(*) FROM runs) + (SELECT count(*) FROM attempts) + "
                        "(SELECT count(*) FROM ranks) + "
                        "(SELECT count(*) FROM sites) + (SELECT count(*) FROM steps) + (SELECT "
                        "count(*) FROM peaks) + "
                        "(SELECT count(*) FROM segments) + (SELECT count(*) FROM notable_steps) + "
                        "(SELECT count(*) FROM streams)")
                .value(),
            0);
  EXPECT_THAT(live_->Read(now_ns_), testing::IsEmpty());
}

}  // namespace
}  // namespace rankmem
