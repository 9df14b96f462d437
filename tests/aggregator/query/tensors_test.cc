#include "aggregator/query/pager.h"
#include "aggregator/query/shapes.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem::query {
namespace {

Chunk TracedChunkOf(uint64_t step, std::vector<Allocation> allocations) {
  Chunk chunk;
  chunk.step = step;
  chunk.traced = true;
  chunk.allocations = std::move(allocations);
  return chunk;
}

TEST(TracedShapesTest, AShapeIsLentOnlyToTheSameCallWithTheSameSize) {
  TracedShapes traced;
  traced.Add(TracedChunkOf(2, {{.bytes = 64, .site = 1, .shape = 10}}));
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 1}).site, 10);
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 1}).from_step, 2);
  EXPECT_EQ(traced.Of({.bytes = 32, .site = 1}).site, 0);
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 2}).site, 0);
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 1, .shape = 11}).site, 11);
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 1, .shape = 11}).from_step, std::nullopt);
}

TEST(TracedShapesTest, StepsThatDisagreeLendNoShapeUnlessANameTellsTheTensorsApart) {
  TracedShapes traced;
  traced.Add(TracedChunkOf(0, {{.bytes = 64, .site = 1, .tensor = 5, .shape = 10}}));
  traced.Add(TracedChunkOf(1, {{.bytes = 64, .site = 1, .tensor = 6, .shape = 11}}));
  traced.Add(TracedChunkOf(2, {{.bytes = 64, .site = 1, .shape = 10}}));
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 1}).site, 0);
  EXPECT_EQ(traced.Of({.bytes = 64, .site = 1, .tensor = 6}).site, 11);
}

TEST(TracedShapesTest, AScalarHasATypeAndAMalformedShapeHasNone) {
  SiteTable sites;
  const auto read = [&](std::string_view text) {
    v1::Tensor tensor;
    SetShape({sites.Intern({.kind = v1::FRAME_KIND_TENSOR, .name = text})}, sites, tensor);
    return std::pair(tensor.dtype(), tensor.shape_size());
  };
  EXPECT_EQ(read("int64[]"), std::pair(std::string("int64"), 0));
  EXPECT_EQ(read("int64[2,3]"), std::pair(std::string("int64"), 2));
  for (const char* text : {"", "[", "[2]", "int64[2", "int64[2,x]", "int64[-1]"})
    EXPECT_EQ(read(text), std::pair(std::string(), 0)) << text;
}

class TensorPagesTest : public AggregatorTest {
 protected:
  static v1::ExplainPeakRequest ByTensor() {
    auto request = AboutTheRun<v1::ExplainPeakRequest>();
    request.set_by(v1::GROUPING_TENSOR);
    return request;
  }
};

TEST_F(TensorPagesTest, PagesOfDeepStacksStaySmallAndHaveEachTensorOfALeakOnce) {
  constexpr uint64_t kTensors = 1500;
  ScriptedRank rank;
  uint32_t site = 0;
  for (uint32_t depth = 0; depth < 50; ++depth) site = rank.Line(std::string(99, 'f'), depth, site);
  for (uint64_t bytes = 1; bytes <= kTensors; ++bytes) rank.Allocate(bytes, site);
  for (int step = 0; step < 5; ++step) {
    rank.Free(rank.Allocate(1));
    rank.EndStep();
  }
  rank.Free(rank.Allocate(kTensors + 1, site));
  rank.End();
  Play(rank);

  v1::ExplainPeakRequest request = ByTensor();
  uint64_t expected_bytes = kTensors + 1;
  do {
    // A new Pager has kept nothing, as after a restart.
    const auto page = Pager().Page(history(), request);
    ASSERT_EQ(page.status(), absl::OkStatus());
    EXPECT_LT(page->ByteSizeLong(), 4 * kMiB);
    for (const v1::Tensor& tensor : page->tensors()) {
      ASSERT_EQ(tensor.bytes(), expected_bytes--);
      ASSERT_EQ(tensor.stack(49).line(), 49);
    }
    request.set_page_token(page->next_page_token());
  } while (!request.page_token().empty());
  EXPECT_EQ(expected_bytes, 0);
}

TEST_F(TensorPagesTest, AStepWhoseEventsAreDeletedSaysWhatIsLeft) {
  ScriptedRank rank;
  rank.Allocate(100);
  rank.End();
  Play(rank);
  ASSERT_EQ(db().Run("DELETE FROM segments", {}), absl::OkStatus());
  EXPECT_THAT(Pager().Page(history(), ByTensor()).status(),
              Fails(absl::StatusCode::kNotFound, "--by site"));
}

}  // namespace
}  // namespace rankmem::query
