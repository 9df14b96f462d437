// The settings of Lightning's Trainer, which is published under two names.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kLightningCode = std::to_array<Code>({
    {"lightning", "pytorch/trainer/trainer.py"},
    {"pytorch_lightning", "trainer/trainer.py"},
});

constexpr auto kLightningSettings = std::to_array<Setting>({
    {Remedy::kSmallerBatch,
     "lower the batch size and raise `accumulate_grad_batches` of the `Trainer` to match"},
    {Remedy::kReducePredictions,
     "pass `return_predictions=False` to `Trainer.predict` and write each batch with a "
     "`BasePredictionWriter`",
     {"lightning", "pytorch/loops/prediction_loop.py"}},
    {Remedy::kFuseOptimizer,
     "pass fused=True to the optimizer in `LightningModule.configure_optimizers`, unless the "
     "`Trainer` has both a mixed `precision` and a `gradient_clip_val`, which Lightning refuses "
     "with a fused optimizer"},
    {Remedy::kShardOptimizer,
     R"(pass `strategy="deepspeed_stage_1"` or `strategy="fsdp"` to the `Trainer`)"},
    {Remedy::kShardModel,
     R"(pass `strategy=FSDPStrategy(auto_wrap_policy=...)` or `strategy="deepspeed_stage_3"` to )"
     "the `Trainer`"},
    {Remedy::kViewGradients,
     "pass `strategy=DDPStrategy(gradient_as_bucket_view=True)` to the `Trainer`"},
    {Remedy::kSaveShards,
     R"(pass `state_dict_type="sharded"` to `FSDPStrategy` to save shards)",
     {"lightning", "pytorch/strategies/fsdp.py", "lightning_module_state_dict"}},
});

}  // namespace

constinit const Vocabulary kLightningVocabulary{kLightningCode, kLightningSettings};

}  // namespace rankmem::diagnose
