#include "aggregator/model/notices.h"

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Property;

class NoticesTest : public AggregatorTest {
 protected:
  static void Train(ScriptedRank& rank, int steps, uint64_t bytes = 100) {
    for (int step = 0; step < steps; ++step) {
      rank.Free(rank.Allocate(bytes));
      rank.EndStep();
      rank.Cut();
    }
  }

  void PlayWhole(ScriptedRank& rank, uint64_t bytes = 100) {
    Train(rank, 3, bytes);
    rank.End();
    Play(rank);
  }

  v1::Notices Notices(std::optional<uint32_t> attempt = std::nullopt) {
    auto request = AboutTheRun<v1::ListStepsRequest>();
    if (attempt) request.set_attempt(*attempt);
    return query::ListSteps(history(), request).value().notices();
  }
};

TEST_F(NoticesTest, ARunThatIsWholeHasNoneEvenIfItsRankWasKilled) {
  ScriptedRank rank;
  Train(rank, 3);
  rank.End(v1::ENDING_VANISHED);
  Play(rank);
  EXPECT_FALSE(query::ListRuns(history(), {}).value().runs(0).has_notices());
}

TEST_F(NoticesTest, AStreamThatBreaksOffLacksStepsUntilTheRestArrives) {
  ScriptedRank rank;
  Train(rank, 3);
  Play(rank);
  EXPECT_THAT(Notices().missing_steps(), HasSubstr("rank 0 breaks off in step 3"));

  auto request = AboutTheRun<v1::ExplainPeakRequest>();
  request.set_step(5);
  EXPECT_THAT(query::ExplainPeak(history(), request).status(),
              Fails(absl::StatusCode::kNotFound, "Steps are missing"));

  PlayWhole(rank);
  EXPECT_THAT(notices::List(Notices()), IsEmpty());
}

TEST_F(NoticesTest, AStreamWhoseAggregatorWasKilledHasNotEnded) {
  ScriptedRank rank;
  Train(rank, 1);
  Ingestor::Connection connection;
  ASSERT_TRUE(Greet(connection, rank.hello).ok());
  ASSERT_TRUE(Send(connection, rank.last_batch()).ok());
  Restart();
  EXPECT_THAT(Notices().not_ended(), HasSubstr("rank 0"));
}

TEST_F(NoticesTest, RanksThatNeverReportedAreNamed) {
  ScriptedRank rank(1, 4);
  PlayWhole(rank);
  EXPECT_EQ(Notices().missing_steps(), "Steps are missing. Nothing has arrived from ranks 0, 2-3.");
}

TEST_F(NoticesTest, AGapCountsThoughNobodyHasCountedItsEvents) {
  ScriptedRank rank;
  Train(rank, 2);
  rank.Resync(/*step=*/7, /*lost_events=*/0);
  PlayWhole(rank);
  EXPECT_THAT(Notices().missing_steps(), HasSubstr("Events of rank 0 were lost"));
}

TEST_F(NoticesTest, AStreamThatArrivesWithoutItsBeginningLacksItsFirstSteps) {
  ScriptedRank rank;
  rank.Cut();
  rank.last_batch().mutable_checkpoint()->set_step(40);
  PlayWhole(rank);
  EXPECT_THAT(Notices().missing_steps(), HasSubstr("first steps of rank 0"));
}

TEST_F(NoticesTest, ARefusedStreamLacksItsLastSteps) {
  ScriptedRank rank;
  const ScriptedRank::Id twice = rank.Allocate(1);
  Train(rank, 2);
  rank.Free(twice);
  rank.Free(twice);
  EXPECT_FALSE(TryToPlay(rank).ok());
  EXPECT_THAT(Notices().missing_steps(), HasSubstr("refused the last steps of rank 0"));
}

TEST_F(NoticesTest, ARealRankSharesNeitherAttemptNorMarkNorPeakWithASimulatedOne) {
  ScriptedRank simulated(0, 2);
  simulated.hello.set_simulated_gpu("H100");
  PlayWhole(simulated, 900);
  EXPECT_TRUE(live_->Read(now_ns_).at("run").simulated);
  ScriptedRank real(1, 2);
  PlayWhole(real, 100);
  const LiveRuns::RunView view = live_->Read(now_ns_).at("run");
  EXPECT_FALSE(view.simulated);
  EXPECT_THAT(view.ranks, ElementsAre(testing::Key(1)));

  Restart();
  EXPECT_THAT(Notices(0).simulated(), HasSubstr("H100"));
  EXPECT_FALSE(Notices(1).has_simulated());
}

TEST_F(NoticesTest, TheAttemptsOfOneCommandAreListedWhateverCameLater) {
  for (const char* command : {"ours", "ours too", "ours", ""}) {
    ScriptedRank rank;
    rank.hello.set_command_id(command);
    PlayWhole(rank);
  }
  v1::ListRunsRequest request;
  request.set_command_id("ours");
  EXPECT_THAT(query::ListRuns(history(), request).value().runs(),
              ElementsAre(Property(&v1::Run::attempt, 2), Property(&v1::Run::attempt, 0)));
}

}  // namespace
}  // namespace rankmem
