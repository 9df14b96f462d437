#include "aggregator/query/pager.h"

#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using absl::StatusCode;
using testing::ElementsAre;

// A live job whose first step has a peak of five lines, with 50, 40, 30, 20 and 10 bytes.
class PagerTest : public AggregatorTest {
 protected:
  PagerTest() {
    EXPECT_EQ(Greet(connection_, rank_.hello).status(), absl::OkStatus());
    for (uint32_t line = 1; line <= 5; ++line)
      rank_.Allocate(uint64_t{10} * line, rank_.Line("/app/train.py", line));
    EndStep();
    peak_.set_page_size(2);
  }

  void EndStep() {
    rank_.EndStep();
    EXPECT_EQ(Send(connection_, rank_.last_batch()).status(), absl::OkStatus());
  }

  // From now on, a request that names no step is about another one. A page that still fits the
  // first was therefore not computed again.
  void ReachAHigherPeak() {
    rank_.Allocate(1000, rank_.Line("/app/train.py", 9));
    EndStep();
  }

  // Returns the sizes on the next page of `peak_`.
  std::vector<uint64_t> NextSizes(query::Pager& pager) {
    const v1::ExplainPeakResponse page = pager.Page(history(), peak_).value();
    peak_.set_page_token(page.next_page_token());
    std::vector<uint64_t> sizes;
    for (const v1::Site& site : page.sites()) sizes.push_back(site.bytes());
    return sizes;
  }

  ScriptedRank rank_;
  Ingestor::Connection connection_;
  query::Pager pager_;
  v1::ExplainPeakRequest peak_ = AboutTheRun<v1::ExplainPeakRequest>();
};

TEST_F(PagerTest, LaterPagesFitTheFirstAndAFirstPageIsAlwaysNew) {
  EXPECT_THAT(NextSizes(pager_), ElementsAre(50, 40));
  ReachAHigherPeak();
  EXPECT_THAT(NextSizes(pager_), ElementsAre(30, 20));
  EXPECT_THAT(NextSizes(pager_), ElementsAre(10));
  EXPECT_EQ(peak_.page_token(), "");
  EXPECT_THAT(NextSizes(pager_), ElementsAre(1000, 50));
}

TEST_F(PagerTest, ThePagesOfATreeInAStepThatGoesOnAreOneTree) {
  const auto store_step_in_progress = [&] {
    rank_.Allocate(7, rank_.Line("/app/train.py", 8));
    rank_.Cut();
    ASSERT_EQ(Send(connection_, rank_.last_batch()).status(), absl::OkStatus());
    TickAndCleanUp(now_ns_ += 60 * kSecond);
  };
  store_step_in_progress();
  auto request = AboutTheRun<v1::GetTreeRequest>();
  const v1::GetTreeResponse whole = query::GetTree(history(), request).value();
  ASSERT_EQ(whole.nodes_size(), 3);  // the thread, the line and the allocation
  request.set_page_size(1);
  for (const v1::TreeNode& node : whole.nodes()) {
    const v1::GetTreeResponse page = pager_.Page(history(), request).value();
    EXPECT_EQ(page.nodes(0).DebugString(), node.DebugString());
    EXPECT_EQ(page.step().DebugString(), whole.step().DebugString());
    request.set_page_token(page.next_page_token());
    // The commands name the step from the second page on.
    request.set_attempt(0);
    request.set_rank(0);
    request.set_step(1);
    store_step_in_progress();
  }
  EXPECT_EQ(request.page_token(), "");
  EXPECT_EQ(query::GetTree(history(), request).value().nodes_size(), 6);  // three more allocations
}

TEST_F(PagerTest, ATokenCanBeUsedAgainWithAnotherPageSizeAndAfterARestart) {
  NextSizes(pager_);
  const std::string token = peak_.page_token();
  peak_.set_page_size(0);
  query::Pager restarted;
  for (query::Pager* pager : {&pager_, &pager_, &restarted}) {
    peak_.set_page_token(token);
    EXPECT_THAT(NextSizes(*pager), ElementsAre(30, 20, 10));
  }
}

TEST_F(PagerTest, ABarePositionIsATokenToo) {
  peak_.set_page_token("1");
  EXPECT_THAT(NextSizes(pager_), ElementsAre(40, 30));
  peak_.set_page_token("18446744073709551615");
  EXPECT_THAT(NextSizes(pager_), ElementsAre());
}

TEST_F(PagerTest, APageThatWouldNotFitTheOneBeforeIsRefused) {
  NextSizes(pager_);
  ReachAHigherPeak();
  EXPECT_THAT(query::Pager().Page(history(), peak_).status(),
              Fails(StatusCode::kAborted, "from the first page"));
  peak_.set_step(1);
  EXPECT_THAT(pager_.Page(history(), peak_).status(), Fails(StatusCode::kAborted, "has changed"));
}

TEST_F(PagerTest, ADeletedRunHasNoMorePages) {
  NextSizes(pager_);
  ingestor_->Disconnect(connection_, now_ns_);
  ASSERT_EQ(ingestor_->DeleteRun(AboutTheRun<v1::DeleteRunRequest>()).status(), absl::OkStatus());
  EXPECT_THAT(pager_.Page(history(), peak_).status(), Fails(StatusCode::kNotFound, "no run"));

  ScriptedRank namesake;
  namesake.Allocate(1);
  namesake.EndStep();
  ++now_ns_;
  Play(namesake);
  EXPECT_THAT(pager_.Page(history(), peak_).status(), Fails(StatusCode::kAborted, "has changed"));
}

TEST_F(PagerTest, ADifferenceHasItsCategoriesOnceAndEachLineOnce) {
  ScriptedRank empty;
  empty.hello.set_run("empty");
  empty.EndStep();
  Play(empty);
  auto request = AboutTheRun<v1::CompareRunsRequest>();
  request.set_other_run("empty");
  request.set_page_size(2);
  v1::CompareRunsResponse all;
  do {
    const v1::CompareRunsResponse page = pager_.Page(history(), request).value();
    all.MergeFrom(page);
    request.set_page_token(page.next_page_token());
    ReachAHigherPeak();
  } while (!request.page_token().empty());
  const auto change = [](int64_t bytes) {
    return testing::Property(&v1::Difference::change_bytes, bytes);
  };
  EXPECT_THAT(all.categories(), ElementsAre(change(-150)));
  EXPECT_THAT(all.modules(), ElementsAre(change(-150)));
  EXPECT_THAT(all.lines(),
              ElementsAre(change(-50), change(-40), change(-30), change(-20), change(-10)));
}

TEST_F(PagerTest, OnlyTheFirstAndLastPagesOfStepsLookAtEveryRankForNotices) {
  EndStep();
  EndStep();
  auto request = AboutTheRun<v1::ListStepsRequest>();
  request.set_page_size(1);
  request.set_last_step(2);
  std::vector<std::pair<uint64_t, bool>> pages;
  do {
    const v1::ListStepsResponse page = pager_.Page(history(), request).value();
    pages.emplace_back(page.steps(0).step(), !page.notices().not_ended().empty());
    if (request.page_token().empty()) {
      rank_.End();
      ASSERT_EQ(Send(connection_, rank_.last_batch()).status(), absl::OkStatus());
    }
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  EXPECT_THAT(pages, ElementsAre(std::pair(0, true), std::pair(1, true), std::pair(2, false)));
}

TEST(KeptAnswersTest, ForgetsWhatWasUsedLongestAgoButNeverTheNewest) {
  query::KeptAnswers kept(250'000);
  const auto keep = [&](const char* key, size_t bytes) {
    kept.Keep(key, std::make_shared<query::KeptAnswer>(
                       query::KeptAnswer{std::string(bytes, ' '), {}, {}}));
  };
  keep("a", 100'000);
  keep("b", 100'000);
  keep("b", 100'000);
  EXPECT_TRUE(kept.Find("a"));
  keep("c", 100'000);
  EXPECT_FALSE(kept.Find("b"));
  EXPECT_TRUE(kept.Find("a") && kept.Find("c"));
  keep("d", 300'000);
  EXPECT_FALSE(kept.Find("a") || kept.Find("c"));
  EXPECT_TRUE(kept.Find("d"));
}

}  // namespace
}  // namespace rankmem
