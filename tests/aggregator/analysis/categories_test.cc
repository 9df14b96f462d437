#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

class CategoryTest : public AggregatorTest {
 protected:
  v1::CategoryBytes AtPeakOf(size_t step) {
    Play(rank_);
    return Steps().at(step).at_peak();
  }

  uint32_t InTorch(const std::string& path, const std::string& function, uint32_t parent = 0) {
    return rank_.Line("/env/lib/python3.12/site-packages/torch/" + path, 1, parent, function);
  }

  ScriptedRank rank_;
  uint32_t model_ = rank_.Frame(v1::FRAME_KIND_MODULE, "net");
  uint32_t backward_ = rank_.Frame(v1::FRAME_KIND_BACKWARD, "MmBackward0", model_);
};

TEST_F(CategoryTest, RolesOutrankSites) {
  rank_.WithRole(rank_.Allocate(1, model_), v1::ROLE_PARAMETER);
  rank_.WithRole(rank_.Allocate(2, backward_), v1::ROLE_GRADIENT);
  rank_.WithRole(rank_.Allocate(4, model_), v1::ROLE_OPTIMIZER_STATE);
  rank_.WithRole(rank_.Allocate(8, model_), v1::ROLE_BUFFER);
  const v1::CategoryBytes bytes = AtPeakOf(0);
  EXPECT_EQ(bytes.parameter(), 1);
  EXPECT_EQ(bytes.gradient(), 2);
  EXPECT_EQ(bytes.optimizer_state(), 4);
  EXPECT_EQ(bytes.buffer(), 8);
}

TEST_F(CategoryTest, ARoleStatedAfterThePeakHoldsAtThePeak) {
  const auto gradient = rank_.Allocate(10, backward_);
  rank_.Free(rank_.Allocate(100, backward_));
  rank_.WithRole(gradient, v1::ROLE_GRADIENT);
  const v1::CategoryBytes bytes = AtPeakOf(0);
  EXPECT_EQ(bytes.gradient(), 10);
  EXPECT_EQ(bytes.autograd_detail(), 100);
}

TEST_F(CategoryTest, WhatItsOwnCallFreesIsTemporary) {
  rank_.Allocate(10, model_);
  rank_.Add({.kind = v1::EVENT_KIND_FREE_IN_CALL, .allocation = rank_.Allocate(100, model_)});
  const v1::CategoryBytes bytes = AtPeakOf(0);
  EXPECT_EQ(bytes.activation(), 10);
  EXPECT_EQ(bytes.temporary(), 100);
}

TEST_F(CategoryTest, AnOptimizersScratchIsTemporaryButItsClosuresResultsAreNot) {
  const uint32_t optimizer = InTorch("optim/adam.py", "step");
  const uint32_t closure = rank_.Line("train.py", 3, optimizer, "closure");
  const auto activation = rank_.Allocate(10, rank_.Frame(v1::FRAME_KIND_MODULE, "net", closure));
  rank_.Free(rank_.Allocate(100, optimizer));
  rank_.Free(activation);
  const v1::CategoryBytes bytes = AtPeakOf(0);
  EXPECT_EQ(bytes.activation(), 10);
  EXPECT_EQ(bytes.temporary(), 100);
}

TEST_F(CategoryTest, RecomputationInBackwardIsActivation) {
  rank_.Allocate(10, rank_.Frame(v1::FRAME_KIND_RECOMPUTATION, "", backward_));
  EXPECT_EQ(AtPeakOf(0).activation(), 10);
}

TEST_F(CategoryTest, DdpsBucketsAreCommunication) {
  rank_.Allocate(10, InTorch("nn/parallel/distributed.py", "_ddp_init_helper"));
  EXPECT_EQ(AtPeakOf(0).communication(), 10);
}

TEST_F(CategoryTest, DataFlowOnATracedStepTeachesTheLaterOnes) {
  const uint32_t load = rank_.Line("train.py", 1);
  const uint32_t loss = rank_.Line("train.py", 2);
  const uint32_t idle = rank_.Line("train.py", 3);
  const auto weight =
      rank_.WithRole(rank_.Operator(rank_.Line("train.py", 4), {}, 1), v1::ROLE_PARAMETER);
  const auto input = rank_.Operator(load, {}, 2);
  const auto hidden = rank_.Operator(model_, {input, weight}, 4);
  const auto result = rank_.Operator(loss, {hidden}, 8);
  const auto unused = rank_.Operator(idle, {}, 16);
  for (const auto id : {input, hidden, result, unused}) rank_.Free(id);
  rank_.EndStep();
  rank_.Allocate(200, load);
  rank_.Allocate(400, model_);
  rank_.Allocate(800, loss);
  rank_.Allocate(1600, idle);

  const v1::CategoryBytes traced = AtPeakOf(0);
  EXPECT_EQ(traced.input(), 2);
  EXPECT_EQ(traced.activation(), 4 + 8);
  const v1::CategoryBytes later = AtPeakOf(1);
  EXPECT_EQ(later.input(), 200);
  EXPECT_EQ(later.activation(), 400 + 800);
  EXPECT_EQ(later.unknown(), 1600);
}

TEST_F(CategoryTest, ALeafIsAParameterOnlyIfItIsUpdatedFromAGradient) {
  const uint32_t line = rank_.Line("train.py", 1);
  const auto weight = rank_.WithRole(rank_.Allocate(1, rank_.Line("train.py", 2)), v1::ROLE_LEAF);
  const auto input = rank_.WithRole(rank_.Allocate(2, rank_.Line("train.py", 3)), v1::ROLE_LEAF);
  rank_.Operator(line, {weight, input}, 4);
  const auto gradient = rank_.WithRole(rank_.Operator(backward_, {input}, 8), v1::ROLE_GRADIENT);
  rank_.OperatorInPlace(rank_.Line("train.py", 4), weight, gradient);
  const v1::CategoryBytes bytes = AtPeakOf(0);
  EXPECT_EQ(bytes.parameter(), 1);
  EXPECT_EQ(bytes.input(), 2);
  EXPECT_EQ(bytes.activation(), 4);
}

TEST_F(CategoryTest, TheWorkspaceThatAGpusFirstProductKeepsIsNoActivation) {
  rank_.Add({.kind = v1::EVENT_KIND_BEGIN_OPERATOR,
             .site = rank_.Frame(v1::FRAME_KIND_OPERATOR, "aten::linear", model_)});
  const auto result = rank_.Allocate(10, model_, /*device=*/1);
  rank_.Allocate(3200, model_, /*device=*/1);
  rank_.Add({.kind = v1::EVENT_KIND_END_OPERATOR});
  rank_.Free(result);
  rank_.EndStep();
  rank_.Allocate(10, model_, /*device=*/1);
  const v1::CategoryBytes next_step_on_gpu = AtPeakOf(3);
  EXPECT_EQ(next_step_on_gpu.activation(), 10);
  EXPECT_EQ(next_step_on_gpu.unknown(), 3200);
}

TEST_F(CategoryTest, EachPhaseHasItsOwnPeak) {
  rank_.Allocate(1, InTorch("utils/data/dataloader.py", "__next__"));
  const auto activation = rank_.Allocate(100, model_);
  rank_.Allocate(20, backward_);
  rank_.Free(activation);
  rank_.Allocate(3, InTorch("optim/sgd.py", "step"));
  Play(rank_);
  const v1::PhaseBytes peaks = Steps().at(0).phase_peaks();
  EXPECT_EQ(peaks.data_loading(), 1);
  EXPECT_EQ(peaks.forward(), 101);
  EXPECT_EQ(peaks.backward(), 121);
  EXPECT_EQ(peaks.optimizer(), 24);
}

}  // namespace
}  // namespace rankmem
