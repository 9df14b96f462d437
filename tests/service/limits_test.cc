#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "service/metrics/catalogue.h"
#include "service/rpc/authenticator.h"

namespace rankmem {
namespace {

using rpc::Authenticator;
using transport::Purpose;

class AuthenticatorTest : public testing::Test {
 protected:
  ~AuthenticatorTest() override {
    unsetenv("RANKMEM_INGEST_TOKEN");
    unsetenv("RANKMEM_QUERY_TOKEN");
  }
};

TEST_F(AuthenticatorTest, AnOpenAddressNeedsBothTokensOrTheWordInsecure) {
  EXPECT_FALSE(Authenticator::Load({})->CheckExposure("a").ok());
  EXPECT_TRUE(Authenticator::Load({.insecure = true})->CheckExposure("a").ok());
  setenv("RANKMEM_INGEST_TOKEN", "one", 1);
  EXPECT_FALSE(Authenticator::Load({})->CheckExposure("a").ok());
  setenv("RANKMEM_QUERY_TOKEN", "two", 1);
  EXPECT_TRUE(Authenticator::Load({})->CheckExposure("a").ok());
  EXPECT_FALSE(Authenticator::Load({})->CheckMetricsExposure("a").ok());
}

TEST_F(AuthenticatorTest, OnlyTheWholeTokenIsAccepted) {
  setenv("RANKMEM_QUERY_TOKEN", "secret\n", 1);
  const Authenticator authenticator = Authenticator::Load({}).value();
  EXPECT_TRUE(authenticator.Accepts(Purpose::kQuery, "secret"));
  for (const char* wrong : {"", "secre", "secretsecret", "Secret"})
    EXPECT_FALSE(authenticator.Accepts(Purpose::kQuery, wrong)) << wrong;
}

TEST(SeriesLimitTest, AHugeRunTakesOnlyItsShareAndSaysHowManyRanksAreLeftOut) {
  std::map<std::string, LiveRuns::RunView> runs;
  for (uint32_t rank = 0; rank < 1000; ++rank) runs["huge"].ranks[rank];
  runs["small"].ranks[0];
  const auto families = metrics::Describe(runs, {}, {.series = 80});  // four for each rank
  const auto omitted =
      std::ranges::find(families, "rankmem_omitted_ranks", &prometheus::MetricFamily::name);
  EXPECT_EQ(omitted->metric.at(0).gauge.value, 990);
  EXPECT_EQ(omitted->metric.at(1).gauge.value, 0);
}

TEST(SeriesLimitTest, EachStageOfALargePipelineKeepsItsFullestRank) {
  std::map<std::string, LiveRuns::RunView> runs;
  for (uint32_t rank = 0; rank < 100; ++rank) {
    v1::Placement placement;
    placement.add_stages(rank / 50);
    LiveRuns::RankView& view = runs["run"].ranks[rank];
    view.placement = std::make_shared<v1::Placement>(placement);
    view.devices[kCpu].recent_peak_bytes = 1000 - rank;
  }
  const auto families = metrics::Describe(runs, {}, {.ranks = 2});
  const auto info =
      std::ranges::find(families, "rankmem_rank_info", &prometheus::MetricFamily::name);
  std::vector<std::string> shown;
  for (const auto& series : info->metric)
    shown.push_back(series.label[1].value + " " + series.label[2].value);
  EXPECT_EQ(shown, (std::vector<std::string>{"0 stage0", "50 stage1"}));
}

TEST(ActivityMetricTest, AnEvaluationStaysVisibleAfterItsStep) {
  LiveRuns live;
  const Chunk chunk;
  const MemberChanges changes;
  for (const auto& [training_bytes, evaluation_bytes] : {std::pair(50, 70), std::pair(40, 0)}) {
    StepSummary summary;
    v1::Step& step = summary[kCpu].step;
    step.set_finished(true);
    step.mutable_activity_peaks()->set_training(training_bytes);
    step.mutable_activity_peaks()->set_evaluation(evaluation_bytes);
    live.NoteStep({}, 0, {0, false, 0, summary, summary, OwnDetail{chunk, 0, changes}},
                  /*is_preview=*/false, 0);
  }
  const auto families = metrics::Describe(live.Read(0), {}, {});
  const auto peaks =
      std::ranges::find(families, "rankmem_activity_peak_bytes", &prometheus::MetricFamily::name);
  std::map<std::string, double> by_activity;
  for (const auto& series : peaks->metric)
    by_activity[series.label.back().value] = series.gauge.value;
  EXPECT_EQ(by_activity, (std::map<std::string, double>{{"evaluation", 70}, {"training", 40}}));
}

TEST(SeriesLimitTest, ALargeRunHasItsStatisticsAndOnlyItsFullestRanks) {
  std::map<std::string, LiveRuns::RunView> runs;
  for (uint32_t rank = 0; rank < 101; ++rank)
    runs["large"].ranks[rank].devices[1].recent_peak_bytes = (rank + 50) % 101;
  const auto families = metrics::Describe(runs, {}, {.ranks = 2});
  const auto series_of = [&](const char* name, size_t label) {
    std::map<std::string, double> values;
    for (const auto& series :
         std::ranges::find(families, name, &prometheus::MetricFamily::name)->metric)
      values[series.label.at(label).value] = series.gauge.value;
    return values;
  };
  using Values = std::map<std::string, double>;
  EXPECT_EQ(series_of("rankmem_recent_peak_bytes", 1), (Values{{"49", 99}, {"50", 100}}));
  EXPECT_EQ(series_of("rankmem_ranks_recent_peak_bytes", 2),
            (Values{{"min", 0}, {"median", 50}, {"max", 100}}));
  EXPECT_EQ(series_of("rankmem_omitted_ranks", 0), (Values{{"large", 99}}));
}

}  // namespace
}  // namespace rankmem
