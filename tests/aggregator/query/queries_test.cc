#include "aggregator/query/pager.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

// Ranks 0 to 2 of four, with three steps each. In step 1, rank 2 holds 8 MiB more.
class QueryTest : public AggregatorTest {
 protected:
  QueryTest() {
    for (uint32_t number = 0; number < 3; ++number) {
      ScriptedRank rank(number, 4);
      const uint32_t model =
          rank.Frame(v1::FRAME_KIND_MODULE, "h.0", rank.Line("/app/train.py", 20));
      const uint32_t library = rank.Line("/env/site-packages/lib/layer.py", 5, model);
      rank.WithRole(rank.Allocate(2 * kMiB, rank.Line("/app/train.py", 10)), v1::ROLE_PARAMETER,
                    "h.0.fc.weight");
      for (int step = 0; step < 3; ++step) {
        std::vector<ScriptedRank::Id> held = {rank.Allocate(4 * kMiB, library)};
        if (number == 2 && step == 1)
          held.push_back(rank.Allocate(8 * kMiB, rank.Line("/app/log.py", 30)));
        for (const auto id : held) rank.Free(id);
        rank.EndStep();
      }
      rank.End(number == 2 ? v1::ENDING_VANISHED : v1::ENDING_STOPPED);
      Play(rank);
    }
  }

  absl::StatusOr<v1::ExplainPeakResponse> Explain(v1::Grouping by) {
    explain_.set_by(by);
    return pager_.Page(history(), explain_);
  }

  query::Pager pager_;
  v1::ExplainPeakRequest explain_ = AboutTheRun<v1::ExplainPeakRequest>();
};

TEST_F(QueryTest, ACoarseHeatMapHidesNoPeakAndNamesItsRankAndStep) {
  auto request = AboutTheRun<v1::GetHeatMapRequest>();
  request.set_max_rows(2);
  request.set_max_columns(2);
  const auto cells = [&] {
    std::vector<std::array<uint64_t, 3>> found;
    const auto map = query::GetHeatMap(history(), request).value();
    for (const v1::HeatMapCell& cell : map.cells()) {
      EXPECT_EQ(Breakdown(cell.at_peak()).total(), cell.peak_bytes());
      found.push_back({cell.rank(), cell.step(), cell.peak_bytes() / kMiB});
    }
    return found;
  };
  using Cell = std::array<uint64_t, 3>;
  EXPECT_THAT(cells(), ElementsAre(Cell{0, 0, 6}, Cell{2, 1, 14}, Cell{0, 2, 6}, Cell{2, 2, 6}));
  request.set_first_step(1);
  request.set_last_step(1);
  EXPECT_THAT(cells(), ElementsAre(Cell{0, 1, 6}, Cell{2, 1, 14}));
  request.set_first_step(UINT64_MAX);
  EXPECT_THAT(cells(), ElementsAre());
}

TEST_F(QueryTest, AHeatMapOfTooManyCellsIsRefused) {
  ScriptedRank rank(0, 50'000);
  rank.EndStep();
  Play(rank);
  auto request = AboutTheRun<v1::GetHeatMapRequest>();
  EXPECT_EQ(query::GetHeatMap(history(), request).value().ranks_per_row(), 391);
  request.set_max_rows(UINT32_MAX);
  EXPECT_THAT(query::GetHeatMap(history(), request).status(),
              Fails(StatusCode::kInvalidArgument, "max_rows"));
}

TEST_F(QueryTest, AComparisonTakesTheHighestStepAndExplainsItsOutlier) {
  const auto comparison =
      query::CompareRanks(history(), AboutTheRun<v1::CompareRanksRequest>()).value();
  EXPECT_EQ(comparison.step(), 1);
  EXPECT_EQ(comparison.spread().spread_bytes(), 8 * kMiB);
  ASSERT_EQ(comparison.outliers_size(), 1);
  const v1::Outlier& outlier = comparison.outliers(0);
  EXPECT_EQ(outlier.rank(), 2);
  EXPECT_EQ(outlier.excess_bytes(), 8 * kMiB);
  EXPECT_EQ(outlier.categories().unknown(), 8 * kMiB);
  ASSERT_EQ(outlier.sites_size(), 1);
  EXPECT_EQ(outlier.sites(0).file(), "/app/log.py");
  EXPECT_EQ(outlier.sites(0).line(), 30);
}

TEST_F(QueryTest, AComparisonNamesMissingAndVanishedRanks) {
  const auto comparison =
      query::CompareRanks(history(), AboutTheRun<v1::CompareRanksRequest>()).value();
  EXPECT_THAT(comparison.missing_ranks(), ElementsAre(3));
  EXPECT_THAT(comparison.troubled_ranks(), ElementsAre(testing::Property(&v1::Rank::rank, 2)));
}

TEST_F(QueryTest, ASiteIsTheUsersLineAndNotTheLibrarys) {
  const v1::ExplainPeakResponse peak = Explain(v1::GROUPING_SITE).value();
  ASSERT_EQ(peak.sites_size(), 3);
  EXPECT_EQ(peak.sites(1).bytes(), 4 * kMiB);
  EXPECT_EQ(peak.sites(1).file(), "/app/train.py");
  EXPECT_EQ(peak.sites(1).line(), 20);
  EXPECT_EQ(peak.sites(1).module(), "h.0");
}

TEST_F(QueryTest, AParameterBelongsToTheModuleThatOwnsIt) {
  const v1::Group last = *Explain(v1::GROUPING_MODULE).value().modules().rbegin();
  EXPECT_EQ(last.name(), "h.0.fc");
  EXPECT_EQ(last.categories().parameter(), 2 * kMiB);
}

TEST_F(QueryTest, ThePagesOfAPeakAddUpToIt) {
  explain_.set_page_size(2);
  const v1::ExplainPeakResponse first = Explain(v1::GROUPING_SITE).value();
  explain_.set_page_token(first.next_page_token());
  const v1::ExplainPeakResponse second = Explain(v1::GROUPING_SITE).value();
  EXPECT_EQ(first.sites(0).bytes() + first.sites(1).bytes() + second.sites(0).bytes(), 14 * kMiB);
  EXPECT_EQ(second.next_page_token(), "");
}

TEST_F(QueryTest, ThePagesOfStepsHoldEachOnceInOrder) {
  auto request = AboutTheRun<v1::ListStepsRequest>();
  request.set_page_size(5);
  std::vector<uint64_t> positions;
  do {
    const v1::ListStepsResponse page = pager_.Page(history(), request).value();
    for (const v1::Step& step : page.steps()) positions.push_back(step.step() * 3 + step.rank());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  EXPECT_THAT(positions, ElementsAre(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11));
}

TEST_F(QueryTest, EachMistakeIsNamed) {
  const auto failure_with = [&](auto change) {
    v1::ExplainPeakRequest request = explain_;
    change(request);
    return pager_.Page(history(), request).status();
  };
  EXPECT_THAT(failure_with([](auto& r) { r.set_run("rnu"); }),
              Fails(StatusCode::kNotFound, "latest: 'run'"));
  EXPECT_THAT(failure_with([](auto& r) { r.set_attempt(5); }),
              Fails(StatusCode::kNotFound, "no attempt 5"));
  EXPECT_THAT(failure_with([](auto& r) { r.set_rank(3); }), Fails(StatusCode::kNotFound, "rank 3"));
  EXPECT_THAT(failure_with([](auto& r) { r.set_step(UINT64_MAX); }),
              Fails(StatusCode::kNotFound, "no step"));
  EXPECT_THAT(failure_with([](auto& r) { r.set_device("gpu"); }),
              Fails(StatusCode::kInvalidArgument, "cuda:N"));
  EXPECT_THAT(failure_with([](auto& r) { r.set_page_token("x"); }),
              Fails(StatusCode::kInvalidArgument, "token"));
}

}  // namespace
}  // namespace rankmem
