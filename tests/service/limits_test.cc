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
  const auto families = metrics::Describe(runs, {}, {.series = 60});  // three for each rank
  const auto omitted =
      std::ranges::find(families, "rankmem_omitted_ranks", &prometheus::MetricFamily::name);
  EXPECT_EQ(omitted->metric.at(0).gauge.value, 990);
  EXPECT_EQ(omitted->metric.at(1).gauge.value, 0);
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
