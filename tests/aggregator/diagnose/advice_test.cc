// Which framework's words a remedy gets. The Python tests hold the words against the frameworks.

#include <string>
#include <vector>

#include "aggregator/diagnose/diagnose.h"
#include "tests/aggregator/test_aggregator.h"

namespace rankmem {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

class AdviceTest : public AggregatorTest {
 protected:
  static constexpr uint32_t kDevice = 1;

  uint32_t Library(const std::string& path, uint32_t caller, const std::string& function = "run") {
    return rank_.Line("/env/site-packages/" + path, 1, caller, function);
  }
  uint32_t Main() { return rank_.Line("train.py", 1); }
  uint32_t Trainer() { return Library("transformers/trainer.py", Main()); }
  uint32_t Model(uint32_t caller) { return rank_.Frame(v1::FRAME_KIND_MODULE, "model", caller); }
  uint32_t Layer(uint32_t caller) { return Library("transformers/modeling_layers.py", caller); }

  // Returns the advice on a rank that has run out of memory with most of it held at `site`.
  std::string AdviceOnFailure(uint32_t site, v1::Role role = v1::ROLE_UNSPECIFIED) {
    const ScriptedRank::Id held = rank_.Allocate(900 * kMiB, site, kDevice);
    if (role != v1::ROLE_UNSPECIFIED) rank_.WithRole(held, role, "weight");
    rank_.Add({.kind = v1::EVENT_KIND_FAIL, .bytes = 200 * kMiB, .site = site, .device = kDevice});
    rank_.End();
    Play(rank_);
    const auto found = diagnose::Diagnose(history(), AboutTheRun<v1::DiagnoseRequest>()).value();
    return found.problems().at(0).advice();
  }

  std::string AdviceOnSpike(uint32_t site) {
    for (int step = 0; step < 40; ++step) {
      rank_.Free(rank_.Allocate((step == 20 ? 400 : 100) * kMiB, site, kDevice));
      rank_.EndStep();
    }
    Play(rank_);
    const auto found = diagnose::Diagnose(history(), AboutTheRun<v1::DiagnoseRequest>()).value();
    return found.problems().at(0).advice();
  }

  ScriptedRank rank_;
};

TEST_F(AdviceTest, ALoopOfTheUsersOwnGetsTorchsWords) {
  EXPECT_EQ(AdviceOnFailure(Model(Main())),
            "Lower the batch size and make up for it with gradient accumulation, or use activation "
            "checkpointing.");
}

TEST_F(AdviceTest, TheTrainerComesBeforeTheFrameworksThatItCalls) {
  const uint32_t accelerate = Library("accelerate/accelerator.py", Trainer());
  EXPECT_THAT(AdviceOnFailure(Layer(Model(Library("deepspeed/runtime/engine.py", accelerate)))),
              AllOf(HasSubstr("`per_device_train_batch_size`"),
                    HasSubstr("`gradient_checkpointing=True`")));
}

TEST_F(AdviceTest, DeepSpeedDecidesHowToShardEvenUnderTheTrainer) {
  const uint32_t zero = Library("deepspeed/runtime/zero/stage_1_and_2.py", Trainer());
  EXPECT_EQ(AdviceOnFailure(zero, v1::ROLE_PARAMETER),
            "Set `zero_optimization.stage` to 3 in DeepSpeed's configuration.");
}

TEST_F(AdviceTest, TheTrainerCannotCheckpointAModuleOfTheUsersOwn) {
  const uint32_t own_forward = rank_.Line("model.py", 9, Model(Trainer()), "forward");
  EXPECT_THAT(AdviceOnFailure(Layer(own_forward)),
              AllOf(HasSubstr("`gradient_checkpointing_enable()`"),
                    Not(HasSubstr("gradient_checkpointing=True"))));
}

TEST_F(AdviceTest, CheckpointingThatIsOnIsNotAdvised) {
  EXPECT_THAT(AdviceOnFailure(Library("torch/utils/checkpoint.py", Layer(Model(Trainer())))),
              AllOf(HasSubstr("`per_device_train_batch_size`"), Not(HasSubstr("checkpointing"))));
}

TEST_F(AdviceTest, AShardedOptimizerIsOffloadedAndNotShardedAgain) {
  const uint32_t optimizer = Library("megatron/core/optimizer/distrib_optimizer.py", Main());
  EXPECT_THAT(AdviceOnFailure(optimizer, v1::ROLE_OPTIMIZER_STATE),
              AllOf(HasSubstr("`optimizer_cpu_offload=True`"),
                    Not(HasSubstr("use_distributed_optimizer"))));
}

TEST_F(AdviceTest, FsdpIsNotAdvisedToAJobThatUsesIt) {
  const uint32_t fsdp = Library("torch/distributed/fsdp/_fully_shard/_fsdp_init.py", Main());
  EXPECT_EQ(AdviceOnFailure(fsdp, v1::ROLE_PARAMETER),
            "The model is sharded already. Spread the shards over more ranks.");
}

TEST_F(AdviceTest, CodeThatTheFailedStepHasNotRunSaysNothingOfItsSettings) {
  Library("torch/utils/checkpoint.py", Layer(Model(Trainer())));
  EXPECT_THAT(AdviceOnFailure(Layer(Model(Trainer()))), HasSubstr("gradient_checkpointing=True"));
}

TEST_F(AdviceTest, AFolderWithAFrameworksNameIsNoFramework) {
  const uint32_t script = rank_.Line("/home/ann/deepspeed/lightning/transformers/train.py", 1);
  EXPECT_THAT(AdviceOnFailure(Model(script)), Not(HasSubstr("`")));
}

TEST_F(AdviceTest, AFailedEvaluationGetsTheSettingsOfEvaluation) {
  const uint32_t loop = Library("transformers/trainer.py", Trainer(), "evaluation_loop");
  EXPECT_EQ(AdviceOnFailure(Layer(Model(loop))),
            "Lower `per_device_eval_batch_size` in `TrainingArguments`.");
}

TEST_F(AdviceTest, AProblemKeepsItsAdviceAndGainsTheSetting) {
  EXPECT_THAT(AdviceOnSpike(Model(Library("trl/trainer/sft_trainer.py", Trainer()))),
              AllOf(testing::StartsWith("Check the batch of that step."),
                    testing::EndsWith(". Lower `max_length` in `SFTConfig`.")));
}

}  // namespace
}  // namespace rankmem
