// The settings of Accelerate. Its users write the loop, and make the optimizer themselves.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kAccelerateCode = std::to_array<Code>({{"accelerate", "accelerator.py"}});

constexpr auto kAccelerateSettings = std::to_array<Setting>({
    {Remedy::kSmallerBatch,
     "lower the batch size and raise `gradient_accumulation_steps` of the `Accelerator` to match"},
    {Remedy::kReduceEveryMicrobatch,
     "give the `Accelerator` "
     "`gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=..., "
     "sync_each_batch=True)`, and do not accumulate under its `no_sync`"},
    {Remedy::kShardOptimizer,
     "give the `Accelerator` an `fsdp_plugin`, or "
     "`deepspeed_plugin=DeepSpeedPlugin(zero_stage=1)`"},
    {Remedy::kShardModel,
     "give the `Accelerator` an `fsdp_plugin`, or "
     "`deepspeed_plugin=DeepSpeedPlugin(zero_stage=3)`"},
    {Remedy::kViewGradients,
     "add `DistributedDataParallelKwargs(gradient_as_bucket_view=True)` to the `kwargs_handlers` "
     "of "
     "the `Accelerator`"},
    {Remedy::kSaveShards,
     R"(set `state_dict_type="SHARDED_STATE_DICT"` in `FullyShardedDataParallelPlugin` to save )"
     "shards",
     {"accelerate", "utils/fsdp_utils.py", "save_fsdp_model"}},
});

}  // namespace

constinit const Vocabulary kAccelerateVocabulary{kAccelerateCode, kAccelerateSettings};

}  // namespace rankmem::diagnose
