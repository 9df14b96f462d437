// Each limit ends the one stream or query that exceeds it.

#include "aggregator/history/codec.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using absl::StatusCode;

class LimitsTest : public AggregatorTest {
 protected:
  void ExpectThatAnotherRunGoesOn() {
    ScriptedRank other;
    other.hello.set_run("other");
    other.EndStep();
    Play(other);
  }
};

TEST_F(LimitsTest, TooManySitesEndTheStream) {
  ScriptedRank rank;
  for (uint32_t line = 0; line < RankSites::kMaxDefinitions / 2; ++line) {
    rank.Line("", line);  // two texts each
    if (line % 10'000 == 0) rank.Cut();
  }
  EXPECT_THAT(TryToPlay(rank), Fails(StatusCode::kInvalidArgument, "250000 a rank"));
  ExpectThatAnotherRunGoesOn();
}

TEST_F(LimitsTest, TooManyLiveAllocationsEndTheStream) {
  RunTables tables;
  AllocationTracker tracker(RankSites(tables, {}));
  ScriptedRank rank;
  for (size_t count = 0; count <= AllocationTracker::kMaxLiveAllocations; ++count) rank.Allocate(1);
  rank.Cut();
  absl::Status status;
  for (const v1::Batch& batch : rank.batches()) {
    ASSERT_EQ(status, absl::OkStatus());
    status = tracker.Apply(batch, [](Chunk&) { return absl::OkStatus(); });
  }
  EXPECT_THAT(status, Fails(StatusCode::kInvalidArgument, "2000000 live allocations"));
}

TEST_F(LimitsTest, TooManyStepsInOneBatchEndTheStream) {
  ScriptedRank rank;
  rank.EndStep();
  v1::EventColumns& events = *rank.last_batch().mutable_events();
  events.mutable_kinds()->Resize(AllocationTracker::kMaxStepsInABatch + 1, v1::EVENT_KIND_END_STEP);
  events.mutable_time_deltas()->Resize(events.kinds_size(), 0);
  EXPECT_THAT(TryToPlay(rank), Fails(StatusCode::kInvalidArgument, "256 steps"));
  ExpectThatAnotherRunGoesOn();
}

TEST_F(LimitsTest, AStepWithTooManyEventsFailsItsQueryAlone) {
  ScriptedRank rank;
  rank.EndStep();
  Play(rank);
  Chunk full;
  full.events.assign(AllocationTracker::kMaxChunkEvents, {.kind = v1::EVENT_KIND_END_OPERATOR});
  ASSERT_TRUE(
      history()
          .WriteStep(history::EncodeStep(1, 0, {0, false, 0, {}, {}, OwnDetail{full, 0, {}}}))
          .ok());
  for (size_t copy = 1; copy <= history::kMaxEventsInAQuery / full.events.size() + 1; ++copy) {
    ASSERT_TRUE(db().Run("INSERT INTO segments SELECT attempt, step, rank, ?, detail FROM segments "
                         "WHERE number = 0",
                         {copy})
                    .ok());
  }
  EXPECT_THAT(query::GetTimeline(history(), AboutTheRun<v1::GetTimelineRequest>()).status(),
              Fails(StatusCode::kResourceExhausted, "rankmem.step()"));
  EXPECT_EQ(Steps().size(), 2);
  ExpectThatAnotherRunGoesOn();
}

}  // namespace
}  // namespace rankmem
