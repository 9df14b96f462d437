#include "client/probe/core/census_trigger.h"

#include <gtest/gtest.h>

#include <functional>
#include <map>

namespace rankmem::probe {
namespace {

constexpr uint64_t kTensorBytes = 1U << 20U;
constexpr ring::SiteId kWeights = 1;
constexpr ring::SiteId kOutputs = 2;
constexpr ring::SiteId kOthers = 3;

using ReasonsByStep = std::map<int, CensusReason>;

// The weights are so large that a leak makes no step much higher than the one before.
ReasonsByStep CensusesIn(int steps, const std::function<void(CensusTrigger&, int)>& run_step) {
  CensusTrigger trigger;
  trigger.NoteAllocation(kWeights, 10'000 * kTensorBytes);
  ReasonsByStep reasons;
  for (int step = 0; step < steps; ++step) {
    run_step(trigger, step);
    if (trigger.ShouldAsk()) reasons[step] = trigger.TakeReason();
    trigger.EndStep();
  }
  return reasons;
}

TEST(CensusTriggerTest, BatchesThatKeepGettingLongerAreNoGrowth) {
  const auto step = [](CensusTrigger& trigger, int number) {
    trigger.NoteAllocation(kOutputs, (number + 1) * kTensorBytes);
    trigger.NoteFree(kOutputs, (number + 1) * kTensorBytes);
  };
  EXPECT_EQ(CensusesIn(1000, step), ReasonsByStep());
}

TEST(CensusTriggerTest, EachLeakGetsOneCensusEightStepsAfterItsSecondTensor) {
  const auto step = [](CensusTrigger& trigger, int number) {
    trigger.NoteAllocation(kOutputs, kTensorBytes);
    if (number >= 100) trigger.NoteAllocation(kOthers, kTensorBytes);
  };
  EXPECT_EQ(CensusesIn(1000, step),
            (ReasonsByStep{{9, CensusReason::kGrowth}, {109, CensusReason::kGrowth}}));
}

TEST(CensusTriggerTest, TensorsPileUpWithinAStepOnlyIfAModelRunsBetweenThem) {
  for (const bool runs_model : {false, true}) {
    const auto step = [&](CensusTrigger& trigger, int /*number*/) {
      for (int batch = 0; batch < 100; ++batch) {
        for (int layer = 0; runs_model && layer < 2; ++layer) trigger.NoteAllocationInForward();
        trigger.NoteAllocation(kOutputs, kTensorBytes);
      }
    };
    EXPECT_EQ(CensusesIn(1, step).size(), runs_model ? 1 : 0);
  }
}

TEST(CensusTriggerTest, AJobThatFailsInEveryStepIsPausedOnlyAFewTimes) {
  const auto step = [](CensusTrigger& trigger, int /*number*/) { trigger.NoteFailure(); };
  EXPECT_EQ(CensusesIn(1000, step).size(), 4);
}

}  // namespace
}  // namespace rankmem::probe
