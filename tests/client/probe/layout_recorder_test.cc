#include "client/probe/core/layout_recorder.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <bit>
#include <utility>
#include <vector>

namespace rankmem::probe {
namespace {

class LayoutRecorderTest : public testing::Test {
 protected:
  using Range = std::pair<uint64_t, uint64_t>;  // an address and a size
  static constexpr ring::Device kGpu = ring::CudaDevice(0);

  std::vector<Range> Written(ring::LayoutReason reason, int64_t now_ns = 0) {
    layouts_.Write(kGpu, reason, now_ns);
    std::vector<Range> segments;
    for (; !ring_->Peek().empty(); ring_->Consume(ring_->Peek().size())) {
      for (const ring::Record& record : ring_->Peek()) {
        const auto piece = std::bit_cast<ring::DetailRecord>(record);
        if (piece.kind == ring::Kind::kDetail && piece.detail != ring::Detail::kEndOfLayout)
          segments.emplace_back(piece.values[0], piece.values[1]);
      }
    }
    return segments;
  }

  std::unique_ptr<ring::Ring> ring_ = ring::Ring::Create(64);
  Dictionary dictionary_;
  Recorder recorder_{*ring_, dictionary_};
  LayoutRecorder layouts_{recorder_};
};

TEST_F(LayoutRecorderTest, OnlyTheRangesOfAnExpandableSegmentAreJoinedAndCut) {
  for (const uint64_t address : {100, 140, 120})
    layouts_.Add(kGpu, {.address = address, .bytes = 20, .expandable = true});
  for (const uint64_t address : {160, 180}) layouts_.Add(kGpu, {.address = address, .bytes = 20});
  EXPECT_THAT(Written(ring::LayoutReason::kFailure),
              testing::ElementsAre(Range(100, 60), Range(160, 20), Range(180, 20)));

  layouts_.Remove(kGpu, 120, 20);
  layouts_.Remove(kGpu, 160, 20);
  EXPECT_THAT(Written(ring::LayoutReason::kFailure),
              testing::ElementsAre(Range(100, 20), Range(140, 20), Range(180, 20)));
}

TEST_F(LayoutRecorderTest, ALayoutThatWouldCrowdEventsOutOfTheRingIsLeftOut) {
  for (uint64_t index = 1; index <= 40; ++index)
    layouts_.Add(kGpu, {.address = 100 * index, .bytes = 20});
  EXPECT_THAT(Written(ring::LayoutReason::kFailure), testing::IsEmpty());
}

TEST_F(LayoutRecorderTest, AJobThatRetriesAllTheTimeWritesFewLayoutsAndStillThatOfItsFailure) {
  layouts_.Add(kGpu, {.address = 100, .bytes = 20});
  size_t layouts = 0;
  for (int64_t ms = 0; ms < 25'000; ++ms)
    layouts += Written(ring::LayoutReason::kRetry, ms * 1'000'000).size();
  EXPECT_EQ(layouts, 8 + 2);
  EXPECT_EQ(Written(ring::LayoutReason::kFailure, 25'000'000'000).size(), 1);
}

}  // namespace
}  // namespace rankmem::probe
