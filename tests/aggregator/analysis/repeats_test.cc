// Whether steps travel as repetitions must change nothing but the cost.

#include <deque>
#include <random>

#include "client/transport/repeat_encoder.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

constexpr int kSteps = 150;

// Stretches of equal steps, with whatever can go wrong between and within them.
class Training {
 public:
  Training(ScriptedRank& rank, std::mt19937& random) : rank_(rank), random_(random) {
    for (int step = 0; step < kSteps; ++step) {
      if (random() % 12 == 0) habits_ = random();
      Step(/*traced=*/step == 0 || random() % 40 == 0);
    }
    rank.End();
  }

 private:
  bool Habit(unsigned number) const { return (habits_ >> (2 * number)) % 4 == 0; }

  void Pause() {
    if (random_() % 5 == 0) rank_.Cut();
    rank_.At(time_ns_ += static_cast<int64_t>(100'000 + random_() % 3 * 7));
    rank_.Add({.kind = v1::EVENT_KIND_SWITCH_THREAD, .value = Habit(0) ? 1U : 0U});
  }

  void Step(bool traced) {
    const uint64_t bytes = 10 + habits_ % 7;
    const auto input = traced ? rank_.Operator(load_, {}, bytes) : rank_.Allocate(bytes, load_);
    Pause();
    const auto hidden =
        traced ? rank_.Operator(model_, {input, weight_}, 50) : rank_.Allocate(50, model_);
    rank_.Add({.kind = v1::EVENT_KIND_RESERVED, .bytes = 1000 + habits_ % 3, .device = 1});
    rank_.Free(rank_.Allocate(Habit(1) ? 400 : 5, model_, 1));
    if (random_() % 50 == 0) rank_.Free(rank_.Allocate(900, load_));
    if (Habit(2) && Habit(3)) rank_.Allocate(3, load_);  // leaks
    Pause();
    kept_.push_back(rank_.WithRole(rank_.Allocate(7, model_), v1::ROLE_GRADIENT));
    for (; kept_.size() > (Habit(4) ? 3 : 1); kept_.pop_front()) rank_.Free(kept_.front());
    rank_.Free(input);
    rank_.Free(hidden);
    rank_.EndStep();
    rank_.last_batch().mutable_readings()->mutable_host()->set_process_bytes(1000 +
                                                                             random_() % 1000);
  }

  ScriptedRank& rank_;
  std::mt19937& random_;
  uint32_t load_ = rank_.Line("train.py", 1);
  uint32_t model_ = rank_.Frame(v1::FRAME_KIND_MODULE, "net");
  ScriptedRank::Id weight_ = rank_.WithRole(rank_.Allocate(7), v1::ROLE_PARAMETER, "net.weight");
  std::deque<ScriptedRank::Id> kept_;
  uint64_t habits_ = UINT64_MAX;
  int64_t time_ns_ = 0;
};

class RepeatsTest : public AggregatorTest {
 protected:
  // Sends the batches that are not yet stored, `count` at most, as a relay's connection would.
  bool SendShortened(const ScriptedRank& rank, size_t count, Ingestor::Connection& connection) {
    transport::RepeatEncoder repeat_encoder;
    size_t next = Greet(connection, rank.hello).value().acknowledged();
    for (; count > 0 && next < rank.batches().size(); --count) {
      v1::Batch batch = rank.batches()[next];
      repeat_encoder.Encode(batch);
      next = Send(connection, batch).value().acknowledged();
    }
    return next == rank.batches().size();
  }

  std::vector<std::string> Answers() {
    std::vector<std::string> answers;
    for (const v1::Step& step : Steps()) {
      const auto about_the_step = [&](auto request) {
        request.set_step(step.step());
        request.set_device(step.device());
        return request;
      };
      answers.push_back(step.DebugString());
      answers.push_back(
          query::ExplainPeak(history(), about_the_step(AboutTheRun<v1::ExplainPeakRequest>()))
              .value()
              .DebugString());
      answers.push_back(
          query::GetTimeline(history(), about_the_step(AboutTheRun<v1::GetTimelineRequest>()))
              .value()
              .DebugString());
      answers.push_back(query::GetTree(history(), about_the_step(AboutTheRun<v1::GetTreeRequest>()))
                            .value()
                            .DebugString());
    }
    return answers;
  }

  void StartOver() {
    v1::DeleteRunRequest request;
    request.set_run("run");
    ASSERT_TRUE(ingestor_->DeleteRun(request).ok() && ingestor_->Commit(now_ns_).ok());
  }

  int64_t RowsOf(const char* sql) { return db().Number(sql).value(); }
};

class SeededRepeatsTest : public RepeatsTest, public testing::WithParamInterface<int> {};

TEST_P(SeededRepeatsTest, EveryAnswerIsTheSameWithAndWithoutThemThroughCrashesAndReconnections) {
  std::mt19937 random(GetParam());
  ScriptedRank rank;
  const Training training(rank, random);
  Play(rank);
  ASSERT_EQ(RowsOf("SELECT count(*) FROM repeats"), 0);
  const std::vector<std::string> spelled_out = Answers();
  StartOver();

  for (bool done = false; !done;) {
    Ingestor::Connection connection;
    done = SendShortened(rank, 20 + random() % 60, connection);
    if (random() % 3 > 0) {
      random() % 2 == 0 ? Restart() : RestartWithoutRecovery();
    } else {
      ingestor_->Disconnect(connection, now_ns_);
    }
  }
  ASSERT_TRUE(ingestor_->Commit(now_ns_).ok());
  EXPECT_GT(RowsOf("SELECT count(*) FROM repeats"), kSteps / 10);
  const std::vector<std::string> shortened = Answers();
  ASSERT_EQ(shortened.size(), spelled_out.size());
  for (size_t i = 0; i < shortened.size(); ++i) ASSERT_EQ(shortened[i], spelled_out[i]);
}

INSTANTIATE_TEST_SUITE_P(Seeds, SeededRepeatsTest, testing::Range(0, 12));

void WriteEqualSteps(ScriptedRank& rank, int steps) {
  const uint32_t line = rank.Line("train.py", 1);
  for (int step = 0; step < steps; ++step) {
    for (int i = 0; i < 500; ++i) rank.Free(rank.Allocate(1 + i, line));
    rank.EndStep();
  }
}

TEST_F(RepeatsTest, EqualStepsKeepTheJournalShortAndTheirOriginalOutlastsRetention) {
  ScriptedRank rank;
  WriteEqualSteps(rank, 200);
  retention_.max_bytes = 0;
  Restart();
  Ingestor::Connection connection;
  ASSERT_TRUE(SendShortened(rank, 200, connection));
  EXPECT_LE(RowsOf("SELECT count(*) FROM journal"), 2);
  EXPECT_EQ(RowsOf("SELECT count(*) FROM segments"), 3);

  TickAndCleanUp(now_ns_);
  EXPECT_EQ(RowsOf("SELECT count(*) FROM repeats"), 2);
  auto request = AboutTheRun<v1::GetTimelineRequest>();
  request.set_step(199);
  EXPECT_EQ(query::GetTimeline(history(), request).value().peak().bytes(), 500);
}

// Equal steps that take 20 seconds each. The rank sends a batch a second, and the aggregator ticks.
class SlowRepeatsTest : public RepeatsTest {
 protected:
  static constexpr int kSeconds = 20;
  static constexpr int64_t kSteps = 6;

  SlowRepeatsTest() {
    EXPECT_TRUE(Greet(connection_, rank_.hello).ok());
    for (int64_t step = 0; step < kSteps; ++step) {
      Work(kSeconds - 1);
      rank_.At(now_ns_ += kSecond);
      rank_.EndStep();
      SendAndTick();
    }
  }

  void Work(int seconds) {
    for (int second = 0; second < seconds; ++second) {
      rank_.At(now_ns_ += kSecond);
      rank_.Free(rank_.Allocate(100 + second));
      rank_.Cut();
      SendAndTick();
    }
  }

  void SendAndTick() {
    encoder_.Encode(rank_.last_batch());
    ASSERT_TRUE(Send(connection_, rank_.last_batch()).ok());
    TickAndCleanUp(now_ns_);
  }

  ScriptedRank rank_;
  transport::RepeatEncoder encoder_;
  Ingestor::Connection connection_;
};

TEST_F(SlowRepeatsTest, TheyCountAsRepeatsAndAreNotAnalysedOnTheWay) {
  // Steps 0 and 1 make the pattern, and step 2 is the original.
  EXPECT_EQ(RowsOf("SELECT count(*) FROM repeats"), kSteps - 3);
  EXPECT_EQ(RowsOf("SELECT count(*) FROM segments"), 3);
  EXPECT_EQ(Steps().back().peak_bytes(), 100 + kSeconds - 2);
  Work(kSeconds - 1);
  EXPECT_THAT(Steps(), testing::SizeIs(kSteps));
}

TEST_F(SlowRepeatsTest, OneThatHangsIsStoredAsFarAsItHasComeAndStillCountsWhenItEnds) {
  Work(kSeconds - 1);
  TickAndCleanUp(now_ns_ += kSecond + RankStream::kPreviewIntervalNs);
  ASSERT_THAT(Steps(), testing::SizeIs(kSteps + 1));
  EXPECT_FALSE(Steps().back().finished());
  EXPECT_EQ(Steps().back().peak_bytes(), 100 + kSeconds - 2);

  rank_.At(now_ns_);
  rank_.EndStep();
  SendAndTick();
  EXPECT_TRUE(Steps().back().finished());
  EXPECT_EQ(RowsOf("SELECT count(*) FROM repeats"), kSteps - 2);
  EXPECT_EQ(RowsOf("SELECT count(*) FROM segments"), 3);
}

TEST_F(RepeatsTest, AfterACrashOneEqualStepIsReplayedAndTheRestAreSkipped) {
  ScriptedRank rank;
  WriteEqualSteps(rank, 20);
  std::vector<v1::Batch> batches = rank.batches();
  transport::RepeatEncoder repeat_encoder;
  for (v1::Batch& batch : batches) repeat_encoder.Encode(batch);
  batches[10].mutable_repetition()->set_pattern(batches[2].repetition().pattern());

  for (const size_t first : {0, 10}) {
    RestartWithoutRecovery();
    Ingestor::Connection connection;
    ASSERT_EQ(Greet(connection, rank.hello).value().acknowledged(), first);
    for (size_t i = first; i < first + 10; ++i) ASSERT_TRUE(Send(connection, batches[i]).ok());
  }
  EXPECT_EQ(RowsOf("SELECT count(*) FROM repeats WHERE step >= 10"), 9);
}

TEST_F(RepeatsTest, EqualEventsAreReplayedIfTheyReachAnAllocationThatStays) {
  // Each step gives a role to the allocation four before its own: first to old ones, then to none.
  ScriptedRank rank;
  for (int i = 0; i < 4; ++i) rank.WithRole(rank.Allocate(1), v1::ROLE_BUFFER);
  rank.EndStep();
  for (int step = 0; step < 6; ++step) {
    const auto id = rank.Allocate(1);
    rank.WithRole(id - 4, v1::ROLE_BUFFER);
    rank.Free(id);
    rank.EndStep();
  }
  Ingestor::Connection connection;
  ASSERT_FALSE(SendShortened(rank, 0, connection));
  transport::RepeatEncoder repeat_encoder;
  absl::Status status;
  for (v1::Batch batch : rank.batches()) {
    repeat_encoder.Encode(batch);
    status.Update(Send(connection, batch).status());
  }
  EXPECT_THAT(status, Fails(absl::StatusCode::kInvalidArgument, "not live"));
}

TEST_F(RepeatsTest, ARepetitionWithoutAPatternEndsTheStream) {
  ScriptedRank rank;
  WriteEqualSteps(rank, 2);
  rank.last_batch().clear_events();
  rank.last_batch().mutable_repetition()->mutable_timing()->set_deltas("a");
  EXPECT_THAT(TryToPlay(rank), Fails(absl::StatusCode::kInvalidArgument, "pattern"));
  EXPECT_EQ(Steps().at(0).peak_bytes(), 500);
}

}  // namespace
}  // namespace rankmem
