#include "aggregator/query/outliers.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

std::vector<size_t> OutliersAmong(std::vector<uint64_t> mebibytes) {
  for (uint64_t& peak : mebibytes) peak *= kMiB;
  return FindOutliers(mebibytes, kDefaultMinExcessRatio).indices;
}

TEST(OutlierTest, OfTwoRanksTheHigherStandsOutIfTheDifferenceMatters) {
  EXPECT_THAT(OutliersAmong({1000, 1020}), ElementsAre(1));
  EXPECT_THAT(OutliersAmong({1005, 1000}), IsEmpty());
  EXPECT_THAT(OutliersAmong({1000}), IsEmpty());
}

TEST(OutlierTest, SeveralComeHighestFirstAndALowRankIsNone) {
  EXPECT_THAT(OutliersAmong({100, 150, 100, 10, 100, 200, 100}), ElementsAre(5, 1));
}

TEST(OutlierTest, OrdinaryScatterIsNone) {
  EXPECT_THAT(OutliersAmong({90, 95, 100, 105, 110, 115, 120}), IsEmpty());
  EXPECT_THAT(OutliersAmong({90, 95, 100, 105, 110, 115, 300}), ElementsAre(6));
}

TEST(ClockOffsetTest, FollowsTheQuickestTripAndForgetsOldOnes) {
  ClockOffset clock(/*guess_ns=*/7);
  EXPECT_EQ(clock.offset_ns(), 7);
  for (const int64_t delay_ns : {900, 100, 5000}) clock.AddSample(kSecond, 61 * kSecond + delay_ns);
  EXPECT_EQ(clock.offset_ns(), 60 * kSecond + 100);
  for (int64_t second = 2; second < 60; ++second)
    clock.AddSample(second * kSecond, (second + 61) * kSecond);
  EXPECT_EQ(clock.offset_ns(), 61 * kSecond);
}

class TimelineTest : public AggregatorTest {
 protected:
  // Holds `bytes` from `from_s` to `to_s` on the aggregator's clock, in a step that ends at 1,010
  // s. The rank's own clock is `behind_s` behind, which only the times of its messages reveal.
  void PlayRank(uint32_t number, const std::string& host, int64_t behind_s, uint64_t bytes,
                int64_t from_s, int64_t to_s) {
    ScriptedRank rank(number, 3);
    rank.hello.set_host(host);
    rank.hello.set_clock_id(host);
    rank.At((from_s - behind_s) * kSecond);
    const auto id = rank.Allocate(bytes);
    rank.At((to_s - behind_s) * kSecond);
    rank.Free(id);
    rank.At((1010 - behind_s) * kSecond);
    rank.EndStep();

    now_ns_ = 1011 * kSecond;
    v1::IngestRequest greeting;
    *greeting.mutable_hello() = rank.hello;
    greeting.set_sent_ns(now_ns_ - behind_s * kSecond);
    Ingestor::Connection connection;
    ASSERT_TRUE(Receive(connection, greeting).ok());
    Play(rank);
  }

  v1::GetTimelineResponse Timeline(uint32_t max_points = 0) {
    auto request = AboutTheRun<v1::GetTimelineRequest>();
    request.set_step(0);
    request.set_max_points(max_points);
    return query::GetTimeline(history(), request).value();
  }
};

TEST_F(TimelineTest, TheJobsPeakIsOfOneInstantThoughClocksAreMinutesApart) {
  PlayRank(0, "a", 0, 100, 1001, 1003);
  PlayRank(1, "a", 0, 70, 1004, 1006);
  PlayRank(2, "b", 600, 50, 1005, 1007);

  const v1::GetTimelineResponse timeline = Timeline();
  EXPECT_EQ(timeline.peak().bytes(), 70 + 50);
  EXPECT_EQ(timeline.peak().time_ns(), 1005 * kSecond);
  ASSERT_EQ(timeline.hosts_size(), 2);
  EXPECT_EQ(timeline.hosts(0).peak().bytes(), 100);
  EXPECT_THAT(timeline.hosts(0).ranks(), ElementsAre(0, 1));
  EXPECT_EQ(timeline.hosts(1).peak().bytes(), 50);
  EXPECT_TRUE(timeline.complete());
}

TEST_F(TimelineTest, IsIncompleteWithoutOneOfTheRanks) {
  PlayRank(0, "a", 0, 100, 1001, 1003);
  EXPECT_FALSE(Timeline().complete());
}

TEST_F(TimelineTest, CountsARankThatIsAlreadyInItsNextStep) {
  ScriptedRank quick(0, 2);
  quick.EndStep();
  quick.At(5 * kSecond);
  quick.Allocate(30);
  Play(quick);
  ScriptedRank slow(1, 2);
  slow.At(6 * kSecond);
  slow.Allocate(100);
  slow.EndStep();
  Play(slow);
  EXPECT_EQ(Timeline().peak().bytes(), 130);
}

TEST_F(TimelineTest, DownsamplingNeverHidesAPeak) {
  ScriptedRank rank;
  for (int i = 0; i < 5000; ++i) rank.Free(rank.Allocate(i == 3333 ? 999 : 1 + i % 7));
  rank.EndStep();
  Play(rank);
  for (const uint32_t max_points : {1, 2, 10, 1000}) {
    const v1::GetTimelineResponse timeline = Timeline(max_points);
    EXPECT_LE(timeline.points_size(), max_points);
    EXPECT_THAT(timeline.points(),
                testing::Contains(testing::Property(&v1::TimelinePoint::bytes, 999)));
  }
}

}  // namespace
}  // namespace rankmem
