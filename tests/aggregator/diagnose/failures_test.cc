// Failures that simulated GPUs cannot show, or not with exact figures.

#include <initializer_list>

#include "aggregator/diagnose/diagnose.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using testing::HasSubstr;

class FailuresTest : public AggregatorTest {
 protected:
  static constexpr uint32_t kFirstGpu = 1;
  static constexpr uint64_t kBase = uint64_t{1} << 40U;

  ScriptedRank::Id Allocate(uint64_t mib, uint32_t site) {
    return rank_.Allocate(mib * kMiB, site, kFirstGpu);
  }

  uint32_t InModel(uint32_t line) {
    return rank_.Line("model.py", line, rank_.Frame(v1::FRAME_KIND_MODULE, "net"));
  }

  void Fail(uint64_t request_mib, uint64_t reserved_mib, uint64_t free_mib, uint32_t site) {
    rank_.Add({.kind = v1::EVENT_KIND_RESERVED, .bytes = reserved_mib * kMiB, .device = kFirstGpu});
    rank_.Add({.kind = v1::EVENT_KIND_FAIL,
               .bytes = request_mib * kMiB,
               .site = site,
               .device = kFirstGpu});
    rank_.Add({.kind = v1::EVENT_KIND_DEVICE_FREE, .bytes = free_mib * kMiB, .device = kFirstGpu});
    rank_.Cut();
  }

  v1::FailureReading& Reading(uint64_t capacity_mib) {
    v1::FailureDetail& failure = *rank_.last_batch().mutable_failure();
    failure.set_device(kFirstGpu);
    failure.mutable_reading()->set_capacity_bytes(capacity_mib * kMiB);
    return *failure.mutable_reading();
  }

  // The allocator has one segment, in which the live allocations begin at these offsets.
  v1::Layout& OneSegment(uint64_t mib, std::initializer_list<uint64_t> offsets_mib) {
    v1::Layout& layout = *rank_.last_batch().mutable_layout();
    layout.set_device(kFirstGpu);
    layout.set_reason(v1::LAYOUT_REASON_FAILURE);
    v1::Segment& segment = *layout.add_segments();
    segment.set_address(kBase);
    segment.set_bytes(mib * kMiB);
    for (const uint64_t offset : offsets_mib) layout.add_addresses(kBase + offset * kMiB);
    return layout;
  }

  std::vector<v1::Finding> Problems() {
    rank_.End();
    Play(rank_);
    const auto found = diagnose::Diagnose(history(), AboutTheRun<v1::DiagnoseRequest>()).value();
    return {found.problems().begin(), found.problems().end()};
  }

  absl::StatusOr<v1::GetLayoutResponse> StoredLayout() {
    return query::GetLayout(history(), AboutTheRun<v1::GetLayoutRequest>());
  }

  ScriptedRank rank_;
};

TEST_F(FailuresTest, WhereTheDriverNamesNoProcessNeitherNeighbourNorModelIsBlamed) {
  Allocate(4000, rank_.Line("train.py", 1));
  Fail(1000, 4000, 100, rank_.Line("train.py", 2));
  Reading(16'000);
  const v1::Finding problem = Problems().at(0);
  EXPECT_EQ(problem.cause(), "");
  EXPECT_THAT(problem.advice(), HasSubstr("nvidia-smi on the host"));
}

TEST_F(FailuresTest, ASmallNeighbourIsNotBlamedForAStepThatIsTooLargeAnyway) {
  Allocate(14'000, rank_.Line("train.py", 1));
  Fail(2000, 14'000, 900, rank_.Line("train.py", 2));
  Reading(16'000).set_process_bytes(14'500 * kMiB);  // which leaves 600 MiB to others
  EXPECT_EQ(Problems().at(0).cause(), "capacity");
}

TEST_F(FailuresTest, ALimitOnTheProcessIsNamedIfTheGpuHadRoom) {
  Allocate(4000, rank_.Line("train.py", 1));
  Fail(1000, 4000, 11'500, rank_.Line("train.py", 2));
  Reading(16'000).set_limit_bytes(4500 * kMiB);
  const v1::Finding problem = Problems().at(0);
  EXPECT_EQ(problem.cause(), "capacity");
  EXPECT_THAT(problem.advice(), HasSubstr("set_per_process_memory_fraction"));
}

TEST_F(FailuresTest, ARequestBeforeTheForwardPassMustLeaveRoomForThatToo) {
  Allocate(100, rank_.Line("train.py", 1));
  rank_.Free(Allocate(700, InModel(5)));
  rank_.EndStep();
  Fail(500, 1000, 0, rank_.Line("train.py", 2));
  OneSegment(1000, {450});
  EXPECT_EQ(Problems().at(0).cause(), "");
}

TEST_F(FailuresTest, FreeMemoryInAPrivatePoolIsNoRoom) {
  Allocate(100, rank_.Line("train.py", 1));
  Fail(500, 1000, 0, rank_.Line("train.py", 2));
  OneSegment(1000, {450}).mutable_segments(0)->mutable_pool()->set_first(1);
  const v1::Finding problem = Problems().at(0);
  EXPECT_EQ(problem.cause(), "capacity");
  EXPECT_THAT(problem.summary(), HasSubstr("900.0 MiB of the cache was in private pools"));
}

TEST_F(FailuresTest, ALeakWhoseTensorsSplitTheCacheIsTheCause) {
  const uint32_t line = rank_.Line("train.py", 1);
  for (int step = 0; step < 4; ++step) {
    Allocate(10, line);
    rank_.EndStep();
  }
  Fail(300, 1000, 0, rank_.Line("train.py", 2));
  OneSegment(1000, {200, 400, 600, 800});
  EXPECT_EQ(Problems().at(0).cause(), "leak");
}

TEST_F(FailuresTest, AHandlerThatAllocatesHasNotTrainedOnAndAnEarlierFailureStaysListed) {
  const uint32_t first = InModel(5);
  Fail(900, 0, 800, first);
  rank_.Free(Allocate(450, first));
  rank_.EndStep();
  Fail(950, 0, 800, InModel(6));
  Allocate(1, rank_.Line("train.py", 9));
  const std::vector<v1::Finding> problems = Problems();
  ASSERT_EQ(problems.size(), 2);
  EXPECT_EQ(std::pair(problems[0].bytes(), problems[0].recovered()), std::pair(950 * kMiB, false));
  EXPECT_EQ(std::pair(problems[1].bytes(), problems[1].recovered()), std::pair(900 * kMiB, true));
}

TEST_F(FailuresTest, OldAllocationsKeepTheirAddressesThoughTheyAreStoredInGroups) {
  constexpr uint64_t kEach = 500;
  const std::array lines = {rank_.Line("train.py", 1), rank_.Line("train.py", 2)};
  for (uint64_t index = 0; index < 2 * kEach; ++index)
    Allocate(2 + 2 * (index % 2), lines[index % 2]);
  for (int step = 0; step < 4; ++step) rank_.EndStep();
  Fail(100, 16 * kEach, 0, lines[0]);
  v1::Layout& layout = OneSegment(16 * kEach, {});
  for (uint64_t index = 0; index < 2 * kEach; ++index)
    layout.add_addresses(kBase + 8 * index * kMiB);
  rank_.End();
  Play(rank_);

  const auto blocks = StoredLayout().value().segments(0).blocks();
  ASSERT_EQ(blocks.size(), 4 * kEach);
  constexpr std::array<uint64_t, 4> kMibInTurn = {2, 6, 4, 4};
  for (int index = 0; index < blocks.size(); ++index) {
    ASSERT_EQ(blocks[index].bytes(), kMibInTurn[index % 4] * kMiB) << index;
    ASSERT_EQ(blocks[index].free(), index % 2 == 1);
  }
}

TEST_F(FailuresTest, ALayoutWhoseBlocksOverlapIsNotShownAndTheFailureStillIs) {
  Allocate(100, rank_.Line("train.py", 1));
  Allocate(100, rank_.Line("train.py", 2));
  Fail(5000, 1000, 0, rank_.Line("train.py", 3));
  OneSegment(1000, {0, 50});
  EXPECT_EQ(Problems().at(0).cause(), "capacity");
  EXPECT_TRUE(absl::IsNotFound(StoredLayout().status()));
}

TEST_F(FailuresTest, ALayoutOfNoGpuIsRefused) {
  Fail(5000, 1000, 0, 0);
  OneSegment(1000, {}).set_device(1'000'000);
  EXPECT_TRUE(absl::IsInvalidArgument(TryToPlay(rank_)));
}

}  // namespace
}  // namespace rankmem
