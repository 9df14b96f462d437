#include <google/protobuf/util/message_differencer.h>

#include <functional>

#include "client/transport/repeat_encoder.h"
#include "service/load/replayed_stream.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem::load {
namespace {

using testing::Each;
using testing::ElementsAre;
using testing::ElementsAreArray;

constexpr int64_t kStartNs = 1000 * kSecond;
constexpr int64_t kMillisecond = 1'000'000;

// Records a job that keeps a weight of 1,000 bytes. Each step replaces a gradient of 100, and has
// 99 temporaries of the size that `temporary_bytes` gives it. That makes 201 events.
ScriptedRank RecordJob(int steps, const std::function<uint64_t(int step)>& temporary_bytes) {
  ScriptedRank rank;
  const uint32_t site = rank.Line("train.py", 1);
  rank.Allocate(1000, site);
  ScriptedRank::Id gradient = rank.Allocate(100, site);
  rank.EndStep();
  for (int step = 1; step < steps; ++step) {
    rank.Free(gradient);
    gradient = rank.Allocate(100, site);
    for (int count = 0; count < 99; ++count) rank.Free(rank.Allocate(temporary_bytes(step), site));
    rank.EndStep();
  }
  rank.End();
  return rank;
}

ScriptedRank RecordSteadyJob(int steps) {
  return RecordJob(steps, [](int) { return 10; });
}

v1::IngestResponse Response(uint64_t acknowledged, uint32_t flush_interval_ms = 0) {
  v1::IngestResponse response;
  response.set_acknowledged(acknowledged);
  response.set_flush_interval_ms(flush_interval_ms);
  return response;
}

// Returns the next request as the aggregator receives it.
v1::IngestRequest RequestBy(ReplayedStream& stream, int64_t now_ns) {
  v1::IngestRequest request;
  stream.Fill(request, now_ns);
  EXPECT_TRUE(request.ParseFromString(request.SerializeAsString()));
  return request;
}

std::vector<v1::Batch> BatchesBy(ReplayedStream& stream, int64_t now_ns) {
  std::vector<v1::Batch> batches;
  while (true) {
    const v1::IngestRequest request = RequestBy(stream, now_ns);
    if (request.batches().empty()) return batches;
    batches.insert(batches.end(), request.batches().begin(), request.batches().end());
  }
}

TEST(ReplayedStreamTest, CutsAStepAsOftenAsARelayFlushes) {
  const Script script =
      Script::From(RecordSteadyJob(5).batches(), {.steps = 100, .step_interval_ns = kSecond})
          .value();
  // Within a step, a relay waits 250 ms. It wakes every 50 ms, and so flushes after 500 ms if it is
  // asked to wait 470.
  for (const auto& [requested_ms, interval_ms] : {std::pair(0, 250), {470, 500}, {1000, 1000}}) {
    ReplayedStream stream(script, {}, 0, kStartNs);
    stream.BeginConnection();
    const uint64_t sequence = BatchesBy(stream, kStartNs + 70 * kSecond).size();
    stream.HandleResponse(Response(sequence, requested_ms));
    BatchesBy(stream, kStartNs + 72 * kSecond);
    int flushes = 0;
    for (int ms = 1; ms <= 3000; ++ms)
      flushes += BatchesBy(stream, kStartNs + 72 * kSecond + ms * kMillisecond).empty() ? 0 : 1;
    EXPECT_EQ(flushes, 3000 / interval_ms) << requested_ms;
  }
}

TEST(ReplayedStreamTest, KeepsBatchesAndRequestsWithinTheLimitsOfARelay) {
  ScriptedRank rank;
  for (int count = 0; count < 100'000; ++count) {
    rank.At(0);
    rank.Allocate(kMiB);
  }
  rank.End();
  const Script script = Script::From(rank.batches(), {}).value();
  ReplayedStream stream(script, {}, 0, kStartNs);
  std::vector<int> events;
  for (int count = 0; count < 3; ++count) {
    const v1::IngestRequest request = RequestBy(stream, INT64_MAX);
    events.push_back(0);
    for (const v1::Batch& batch : request.batches()) events.back() += batch.events().kinds_size();
  }
  EXPECT_THAT(events, ElementsAre(wire::kMaxBatchRows, wire::kMaxBatchRows,
                                  100'000 - 2 * wire::kMaxBatchRows));
}

TEST(ReplayedStreamTest, AbbreviatesWhatARelayWouldWhereverItConnects) {
  // Steps 6, 12 and 13 differ from the others in their last temporary.
  const ScriptedRank rank = RecordJob(18, [count = 0](int step) mutable {
    return ++count % 99 == 0 && (step == 6 || step == 12 || step == 13) ? 20 : 10;
  });
  const Script script =
      Script::From(rank.batches(), {.steps = 30, .step_interval_ns = 35 * kMillisecond}).value();
  for (uint64_t acknowledged = 0; acknowledged < 40; ++acknowledged) {
    const auto after_reconnecting = [&](bool repeats) {
      ReplayedStream stream(script, {.repeats = repeats}, 0, kStartNs);
      stream.BeginConnection();
      BatchesBy(stream, INT64_MAX);
      stream.BeginConnection();
      stream.HandleResponse(Response(acknowledged));
      return BatchesBy(stream, INT64_MAX);
    };
    std::vector<v1::Batch> expected = after_reconnecting(false);
    const std::vector<v1::Batch> sent = after_reconnecting(true);
    ASSERT_EQ(sent.size(), expected.size());
    ASSERT_EQ(sent.front().sequence(), acknowledged + 1);
    ASSERT_GT(std::ranges::count_if(sent, &v1::Batch::has_repetition), 10);
    transport::RepeatEncoder encoder;
    for (size_t index = 0; index < sent.size(); ++index) {
      encoder.Encode(expected[index]);
      ASSERT_TRUE(google::protobuf::util::MessageDifferencer::Equals(sent[index], expected[index]))
          << "batch " << sent[index].sequence() << " after " << acknowledged;
    }
  }
}

class LoadTest : public AggregatorTest {
 protected:
  // Connects, and sends what the stream has by `until_ns`.
  void SendUntil(ReplayedStream& stream, const v1::Hello& hello, int64_t until_ns = INT64_MAX) {
    Ingestor::Connection connection;
    stream.BeginConnection();
    stream.HandleResponse(Greet(connection, hello).value());
    for (const v1::Batch& batch : BatchesBy(stream, until_ns)) {
      const absl::StatusOr<v1::IngestResponse> response = Send(connection, batch);
      ASSERT_EQ(response.status(), absl::OkStatus());
      stream.HandleResponse(*response);
    }
    ingestor_->Disconnect(connection, now_ns_);
    ASSERT_EQ(ingestor_->Commit(now_ns_), absl::OkStatus());
  }

  void Replay(const ScriptedRank& rank, std::optional<uint64_t> steps) {
    const Script script =
        Script::From(rank.batches(), {.steps = steps, .step_interval_ns = 25 * kMillisecond})
            .value();
    ReplayedStream stream(script, {}, 0, kStartNs);
    SendUntil(stream, rank.hello);
    EXPECT_TRUE(stream.done());
  }

  // Returns the peak of each finished step, or 0 for one that is incomplete.
  std::vector<uint64_t> Peaks() {
    std::vector<uint64_t> peaks;
    for (const v1::Step& step : Steps()) {
      if (step.finished()) peaks.push_back(step.complete() ? step.peak_bytes() : 0);
    }
    return peaks;
  }
};

TEST_F(LoadTest, StepsThatNeverRepeatArePlayedInTurn) {
  Replay(RecordJob(4, [](int step) { return step; }), 9);
  EXPECT_THAT(Peaks(), ElementsAre(1100, 1101, 1102, 1103, 1101, 1102, 1103, 1101, 1102));
}

TEST_F(LoadTest, FewerStepsThanWereRecordedAreTheFirstOnes) {
  Replay(RecordJob(9, [](int step) { return step; }), 3);
  EXPECT_THAT(Peaks(), ElementsAre(1100, 1101, 1102));
}

TEST_F(LoadTest, AJobThatLeaksGoesOnLeakingAtItsRate) {
  ScriptedRank rank;
  const uint32_t gradients = rank.Line("train.py", 1);
  const uint32_t log = rank.Line("train.py", 2);
  ScriptedRank::Id gradient = rank.Allocate(100, gradients);
  rank.EndStep();
  for (int step = 1; step < 4; ++step) {
    rank.Free(gradient);
    gradient = rank.Allocate(100, gradients);
    rank.Allocate(1, log);
    rank.EndStep();
  }
  Replay(rank, 9);
  EXPECT_THAT(Peaks(), ElementsAre(100, 101, 102, 103, 104, 105, 106, 107, 108));
}

TEST_F(LoadTest, ALoopHasWholeCyclesOfGradientAccumulation) {
  // Three steps each add a gradient, and the third frees them all. The recording ends mid-cycle.
  ScriptedRank rank;
  rank.EndStep();
  std::vector<ScriptedRank::Id> gradients;
  for (int step = 0; step < 5; ++step) {
    gradients.push_back(rank.Allocate(10));
    if (gradients.size() == 3) {
      for (const ScriptedRank::Id id : std::exchange(gradients, {})) rank.Free(id);
    }
    rank.EndStep();
  }
  Replay(rank, 13);
  EXPECT_THAT(Peaks(), ElementsAre(0, 10, 20, 30, 10, 20, 30, 10, 20, 30, 10, 20, 30));
}

TEST_F(LoadTest, AGradientOfAnotherExpertDoesNotBecomeALeak) {
  ScriptedRank rank;
  const std::array experts = {rank.Line("moe.py", 1), rank.Line("moe.py", 2),
                              rank.Line("moe.py", 3)};
  ScriptedRank::Id gradient = rank.Allocate(10, experts[0]);
  rank.EndStep();
  for (const int expert : {1, 2}) {
    rank.Free(gradient);
    gradient = rank.Allocate(10, experts[expert]);
    rank.EndStep();
  }
  Replay(rank, 20);
  EXPECT_THAT(Peaks(), ElementsAreArray(std::vector<uint64_t>(20, 10)));
}

TEST_F(LoadTest, ATracedStepThatNeverEndedIsRepeatedWithoutItsOperatorsOrALeak) {
  ScriptedRank rank;
  const uint32_t site = rank.Line("train.py", 1);
  rank.Free(rank.Operator(site, {rank.Allocate(1000, site)}, 50));
  rank.End(v1::ENDING_VANISHED);
  Replay(rank, 4);
  EXPECT_THAT(Peaks(), ElementsAre(1050, 1050, 1050, 1050));
  EXPECT_TRUE(Steps()[0].traced());
  EXPECT_FALSE(Steps()[1].traced());
}

TEST_F(LoadTest, AResyncIsPlayedOnceAndWhatItRestoresStays) {
  ScriptedRank rank;
  const ScriptedRank::Id weight = rank.Allocate(1000);
  rank.EndStep();
  rank.Allocate(7);
  rank.Resync(/*step=*/1, /*lost_events=*/1);
  rank.Add({.kind = v1::EVENT_KIND_RESTORE, .allocation = weight, .bytes = 1000});
  rank.EndStep();
  rank.Free(rank.Allocate(20));
  rank.EndStep();
  Replay(rank, 5);
  EXPECT_THAT(Peaks(), ElementsAre(1000, 0, 1020, 1020, 1020));
}

TEST_F(LoadTest, BatchesAfterAMissingOneAreLeftOut) {
  const ScriptedRank rank = RecordSteadyJob(6);
  std::vector<v1::Batch> batches = rank.batches();
  batches.erase(batches.begin() + 3);
  const Script script = Script::From(batches, {}).value();
  ReplayedStream stream(script, {}, 0, kStartNs);
  SendUntil(stream, rank.hello);
  EXPECT_THAT(Peaks(), ElementsAre(1100, 1110, 1110));
  EXPECT_THAT(Script::From(std::span(batches).subspan(1), {}).status(),
              Fails(absl::StatusCode::kInvalidArgument, "middle of a rank's stream"));
}

TEST_F(LoadTest, AnAggregatorThatHasLostItsDataGetsAResyncAndTheStepsAfterIt) {
  const ScriptedRank rank = RecordSteadyJob(5);
  const Script script =
      Script::From(rank.batches(), {.steps = 30, .step_interval_ns = kSecond}).value();
  ReplayedStream stream(script, {}, 0, kStartNs);
  stream.BeginConnection();
  stream.HandleResponse(Response(BatchesBy(stream, kStartNs + 20'500 * kMillisecond).size()));

  SendUntil(stream, rank.hello);
  EXPECT_TRUE(stream.done());
  EXPECT_EQ(Steps().front().step(), 20);
  EXPECT_THAT(Peaks(), ElementsAre(0, 1110, 1110, 1110, 1110, 1110, 1110, 1110, 1110, 1110));
}

TEST_F(LoadTest, AnAggregatorThatAsksForAResyncGetsOne) {
  const ScriptedRank rank = RecordSteadyJob(5);
  const Script script =
      Script::From(rank.batches(), {.steps = 30, .step_interval_ns = kSecond}).value();
  ReplayedStream stream(script, {}, 0, kStartNs);
  SendUntil(stream, rank.hello, kStartNs + 10'500 * kMillisecond);
  ASSERT_EQ(history().ForgetStream(rank.hello.stream_id()), absl::OkStatus());
  ASSERT_EQ(history().Commit(), absl::OkStatus());
  SendUntil(stream, rank.hello, kStartNs + 12'500 * kMillisecond);
  SendUntil(stream, rank.hello);

  const std::vector<uint64_t> peaks = Peaks();
  ASSERT_EQ(peaks.size(), 30);
  EXPECT_THAT(std::vector(peaks.begin() + 10, peaks.begin() + 13), Each(0));
  EXPECT_THAT(std::vector(peaks.begin() + 13, peaks.end()), Each(1110));
}

}  // namespace
}  // namespace rankmem::load
