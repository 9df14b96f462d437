// Putting old allocations in groups must change nothing but the cost.

#include <deque>
#include <map>
#include <random>
#include <tuple>

#include "client/transport/repeat_encoder.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

// An allocation's size, its line, whether it is a buffer, and how many traced steps left it unused.
using Carried = std::tuple<uint64_t, uint32_t, bool, int>;

// A job that leaks from three lines, and now and then uses, frees or names some of the old tensors.
// It keeps the plainest possible account of what each step carries in.
class LeakingJob {
 public:
  LeakingJob(ScriptedRank& rank, std::mt19937& random, int steps) : rank_(rank), random_(random) {
    for (uint32_t line = 1; line <= kLines; ++line) rank.Line("train.py", line);
    for (int step = 0; step < steps; ++step) {
      if (random() % 10 == 0) habit_ = random() % 4;
      Step(/*traced=*/habit_ > 0 && random() % 4 == 0);
    }
    rank.End();
  }

  const std::vector<std::vector<Carried>>& carried() const { return carried_; }

 private:
  static constexpr uint32_t kLines = 3;

  struct Tensor {
    uint64_t bytes = 0;
    uint32_t line = 0;
    bool buffer = false;
    bool used = false;
    int unused_traces = 0;
  };

  // With habit 0 the steps repeat, with 1 they leak, with 2 they also touch, and with 3 they free.
  void Step(bool traced) {
    std::map<ScriptedRank::Id, Tensor> old = live_;
    rank_.Free(traced ? rank_.Operator(0, {}, 1) : rank_.Allocate(1));
    for (auto left = habit_ == 0 ? 0 : random_() % 60; left > 0; --left) {
      if (random_() % 30 == 0) rank_.Cut();
      if (habit_ == 1 || live_.empty() || (habit_ == 2 && random_() % 4 > 0)) {
        const Tensor tensor{1 + random_() % 1000, static_cast<uint32_t>(1 + random_() % kLines)};
        live_[rank_.Allocate(tensor.bytes, tensor.line)] = tensor;
      } else {
        Touch(old, traced);
      }
    }
    rank_.EndStep();
    std::vector<Carried>& carried = carried_.emplace_back();
    for (auto& [id, tensor] : old) {
      if (traced && !tensor.used) tensor.unused_traces = std::min(tensor.unused_traces + 1, 31);
      carried.emplace_back(tensor.bytes, tensor.line, tensor.buffer, tensor.unused_traces);
      if (live_.contains(id)) live_[id] = tensor;
    }
  }

  void Touch(std::map<ScriptedRank::Id, Tensor>& old, bool traced) {
    const auto place = static_cast<int>(random_() % 2 == 0 ? 0 : random_() % live_.size());
    const ScriptedRank::Id id = std::next(live_.begin(), place)->first;
    if (!old.contains(id)) return;
    if (habit_ == 3) {
      rank_.Free(id);
      live_.erase(id);
    } else if (traced) {
      rank_.Free(rank_.Operator(0, {id}, 1));
      old[id].used = true;
    } else {
      rank_.WithRole(id, v1::ROLE_BUFFER);
      old[id].buffer = true;
    }
  }

  ScriptedRank& rank_;
  std::mt19937& random_;
  uint64_t habit_ = 1;
  std::map<ScriptedRank::Id, Tensor> live_;
  std::vector<std::vector<Carried>> carried_;
};

class GroupsTest : public AggregatorTest {
 protected:
  static constexpr SiteId kAnySite = UINT32_MAX;

  std::vector<Carried> CarriedInto(uint64_t step) {
    const SiteTable sites = history().ReadSites(1).value();
    const Chunk chunk = history().ReadChunks({1, step, 0}, sites.size()).value().at(0);
    std::vector<Carried> carried;
    for (const Allocation& a : std::span(chunk.allocations).first(chunk.carried))
      carried.emplace_back(a.bytes, sites[a.site].line, a.category == Category::kBuffer,
                           a.unused_traces);
    return carried;
  }

  // Each step adds 12 tensors of 8 bytes, and frees the `freed` oldest.
  void PlayLeak(size_t piled_up, int steps, size_t freed = 0) {
    ScriptedRank rank;
    std::deque<ScriptedRank::Id> kept;
    for (size_t i = 0; i < piled_up; ++i) kept.push_back(rank.Allocate(8));
    for (int step = 0; step < steps; ++step) {
      for (int i = 0; i < 12; ++i) kept.push_back(rank.Allocate(8));
      for (size_t i = 0; i < freed; ++i, kept.pop_front()) rank.Free(kept.front());
      if (step % 100 == 50) rank.Free(rank.Operator(0, {}, 1));
      rank.EndStep();
    }
    rank.End();
    Play(rank);
  }

  int64_t Count(const char* sql) { return db().Number(sql).value(); }
};

class SeededGroupsTest : public GroupsTest, public testing::WithParamInterface<int> {};

TEST_P(SeededGroupsTest, EveryStepHasTheAllocationsOfANaiveCountThroughCrashesAndPreviews) {
  constexpr int kStepCount = 300;
  std::mt19937 random(GetParam());
  ScriptedRank rank;
  const LeakingJob job(rank, random, kStepCount);

  for (size_t next = 0; next < rank.batches().size();) {
    Ingestor::Connection connection;
    transport::RepeatEncoder encoder;
    next = Greet(connection, rank.hello).value().acknowledged();
    for (auto left = random() % 150; left > 0 && next < rank.batches().size(); --left) {
      v1::Batch batch = rank.batches()[next];
      encoder.Encode(batch);
      next = Send(connection, batch).value().acknowledged();
      if (random() % 5 == 0) TickAndCleanUp(now_ns_ += RankStream::kRepeatPreviewIntervalNs);
    }
    random() % 2 == 0 ? Restart() : RestartWithoutRecovery();
  }

  ASSERT_GT(Count("SELECT count(*) FROM member_changes WHERE NOT afresh"), 0);
  const std::vector<v1::Step> steps = Steps();
  for (uint64_t step = 1; step < kStepCount; ++step) {
    const std::vector<Carried>& expected = job.carried()[step];
    ASSERT_EQ(CarriedInto(step), expected) << step;
    uint64_t bytes = 0;
    for (const Carried& carried : expected) bytes += std::get<0>(carried);
    EXPECT_EQ(steps[step - 1].end_bytes(), bytes);
    EXPECT_EQ(steps[step - 1].end_allocations(), expected.size());
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, SeededGroupsTest, testing::Range(0, 8));

TEST_F(GroupsTest, AStepIsAnalysedAndStoredWithFewEntriesHoweverManyTensorsAreLive) {
  constexpr size_t kPiledUp = 50'000;
  PlayLeak(kPiledUp, 1000, /*freed=*/1);
  for (uint64_t step = 2; step < 1000; ++step) {
    const Chunk chunk = history().ReadGroupedChunks({1, step, 0}, kAnySite).value().at(0);
    ASSERT_LT(chunk.allocations.size(), 200) << step;
  }
  EXPECT_EQ(Count("SELECT count(*) FROM member_changes WHERE afresh"), 1);
  EXPECT_EQ(CarriedInto(999).size(), kPiledUp + size_t{11} * 999);
  const std::vector<PeakPart> parts = history().ReadPeak({1, 999, 0}, kCpu, kAnySite).value();
  ASSERT_THAT(parts, testing::SizeIs(1));
  EXPECT_EQ(parts[0].count, kPiledUp + size_t{11} * 999 + 12);
}

// The steps take 5 MB of journal. The 200,000 allocations are worth saving after 3.2 MB.
TEST_F(GroupsTest, AStateWithManyAllocationsIsSavedSeldomHoweverWellItCompresses) {
  ScriptedRank rank;
  for (int i = 0; i < 200'000; ++i) rank.Allocate(8);
  rank.EndStep();
  const size_t first_steps_batches = rank.batches().size();
  for (int step = 0; step < 100; ++step) {
    for (int i = 0; i < 5000; ++i) rank.Free(rank.Allocate(8));
    rank.EndStep();
  }

  Ingestor::Connection connection;
  ASSERT_TRUE(Greet(connection, rank.hello).ok());
  int saves = 0;
  for (const v1::Batch& batch : rank.batches()) {
    ASSERT_TRUE(Send(connection, batch).ok());
    const bool has_saved = Count("SELECT count(*) FROM journal") == 1;
    if (has_saved && batch.sequence() > first_steps_batches) ++saves;
  }
  EXPECT_GE(saves, 1);
  EXPECT_LE(saves, 2);
}

TEST_F(GroupsTest, RetentionKeepsOnlyTheListsOfMembersThatTheRemainingStepsNeed) {
  PlayLeak(1000, 3000, /*freed=*/12);
  ASSERT_GE(Count("SELECT count(*) FROM member_changes WHERE afresh"), 5);
  retention_.max_bytes = 0;
  Restart();
  TickAndCleanUp(now_ns_);
  EXPECT_LE(Count("SELECT count(*) FROM member_changes WHERE afresh"), 2);
  EXPECT_THAT(CarriedInto(2998), testing::SizeIs(1000));

  ASSERT_TRUE(ingestor_->DeleteRun(AboutTheRun<v1::DeleteRunRequest>()).ok());
  TickAndCleanUp(now_ns_);
  EXPECT_EQ(Count("SELECT count(*) FROM member_changes"), 0);
}

TEST_F(GroupsTest, AMissingChangeOfMembersIsAnErrorAndNotAWrongFigure) {
  PlayLeak(1000, 20, /*freed=*/1);
  ASSERT_TRUE(db().Script("DELETE FROM member_changes WHERE step = 10").ok());
  EXPECT_THAT(CarriedInto(9), testing::SizeIs(1000 + 11 * 9));
  EXPECT_THAT(history().ReadChunks({1, 15, 0}, kAnySite).status(),
              Fails(absl::StatusCode::kDataLoss, "damaged"));
}

// Version 1 of the store had no groups, so its journals may skip steps that replace their members.
TEST(SkippedGroupsTest, MembersThatTheSkippedStepsHaveReplacedGetTheirNewIds) {
  ScriptedRank rank;
  for (int i = 0; i < 500; ++i) rank.Allocate(8);
  rank.EndStep();
  rank.EndStep();
  RunTables tables;
  AllocationTracker tracker(RankSites(tables, {}));
  for (const v1::Batch& batch : rank.batches())
    ASSERT_TRUE(tracker.Apply(batch, [](Chunk&) { return absl::OkStatus(); }).ok());
  ASSERT_TRUE(tracker.grouper().has_groups());

  store::v1::SkippedSteps skipped;
  skipped.set_steps(7);
  skipped.set_allocations_per_step(1);
  skipped.set_lasting(100);
  tracker.Skip(skipped);
  const std::vector<Allocation> live = tracker.Save().open.allocations;
  EXPECT_EQ(std::tuple(live.at(99).id, live.at(100).id, live.at(499).id), std::tuple(99, 107, 506));
}

}  // namespace
}  // namespace rankmem
