#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "service/metrics/catalogue.h"
#include "service/rpc/gate.h"

namespace rankmem {
namespace {

using rpc::Gate;
using wire::Purpose;

class GateTest : public testing::Test {
 protected:
  ~GateTest() override {
    unsetenv("RANKMEM_INGEST_TOKEN");
    unsetenv("RANKMEM_QUERY_TOKEN");
  }
};

TEST_F(GateTest, AnOpenAddressNeedsBothTokensOrTheWordInsecure) {
  EXPECT_FALSE(Gate::Load({})->CheckExposure("a").ok());
  EXPECT_TRUE(Gate::Load({.insecure = true})->CheckExposure("a").ok());
  setenv("RANKMEM_INGEST_TOKEN", "one", 1);
  EXPECT_FALSE(Gate::Load({})->CheckExposure("a").ok());
  setenv("RANKMEM_QUERY_TOKEN", "two", 1);
  EXPECT_TRUE(Gate::Load({})->CheckExposure("a").ok());
  EXPECT_FALSE(Gate::Load({})->CheckMetricsExposure("a").ok());
}

TEST_F(GateTest, OnlyTheWholeTokenIsAccepted) {
  setenv("RANKMEM_QUERY_TOKEN", "secret\n", 1);
  const Gate gate = Gate::Load({}).value();
  EXPECT_TRUE(gate.Accepts(Purpose::kQuery, "secret"));
  for (const char* wrong : {"", "secre", "secretsecret", "Secret"})
    EXPECT_FALSE(gate.Accepts(Purpose::kQuery, wrong)) << wrong;
}

TEST(SeriesLimitTest, AHugeRunTakesOnlyItsShareAndSaysHowManyRanksAreLeftOut) {
  std::map<std::string, LiveBoard::RunView> runs;
  for (uint32_t rank = 0; rank < 1000; ++rank) runs["huge"].ranks[rank];
  runs["small"].ranks[0];
  const auto families = metrics::Describe(runs, {}, {.series = 60});  // three for each rank
  const auto omitted =
      std::ranges::find(families, "rankmem_omitted_ranks", &prometheus::MetricFamily::name);
  EXPECT_EQ(omitted->metric.at(0).gauge.value, 990);
  EXPECT_EQ(omitted->metric.at(1).gauge.value, 0);
}

TEST(SeriesLimitTest, ALargeRunHasItsStatisticsAndOnlyItsFullestRanks) {
  std::map<std::string, LiveBoard::RunView> runs;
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
