// The keys of DeepSpeed's configuration.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kDeepSpeedCode = std::to_array<Code>({{"deepspeed", "runtime/"}});

constexpr std::string_view kLowerMicroBatchPerGpu =
    "lower `train_micro_batch_size_per_gpu` in DeepSpeed's configuration and raise "
    "`gradient_accumulation_steps` to match";

constexpr auto kDeepSpeedSettings = std::to_array<Setting>({
    {Remedy::kSmallerBatch, kLowerMicroBatchPerGpu},
    {Remedy::kFuseOptimizer,
     "remove `torch_adam` from the `optimizer` in DeepSpeed's configuration, or pass fused=True to "
     "the optimizer if you make that yourself",
     {"torch", "optim/adam.py"}},
    {Remedy::kShardOptimizer, "set `zero_optimization.stage` to 1 in DeepSpeed's configuration"},
    {Remedy::kOffloadOptimizer,
     R"(set `zero_optimization.offload_optimizer.device` to `"cpu"` in DeepSpeed's configuration)"},
    {Remedy::kShardModel, "set `zero_optimization.stage` to 3 in DeepSpeed's configuration"},
    {Remedy::kSmallerBuckets,
     "lower `zero_optimization.reduce_bucket_size` in DeepSpeed's configuration",
     {"deepspeed", "runtime/zero/"}},
    {Remedy::kSmallerMicrobatches, kLowerMicroBatchPerGpu},
    {Remedy::kShardStage,
     "replicate the stages and set `zero_optimization.stage` to 1 in DeepSpeed's configuration"},
});

constexpr auto kDeepSpeedSigns = std::to_array<Sign>({
    {Remedy::kCheckpointActivations, {"deepspeed", "runtime/activation_checkpointing/"}},
    {Remedy::kShardOptimizer, {"deepspeed", "runtime/zero/"}},
    {Remedy::kShardModel, {"deepspeed", "runtime/zero/stage3.py"}},
    {Remedy::kShardModel, {"deepspeed", "runtime/zero/partition_parameters.py"}},
    {Remedy::kShardStage, {"deepspeed", "runtime/zero/"}},
    {Remedy::kFewerInFlight, {"deepspeed", "runtime/pipe/"}},  // Its one schedule is 1F1B.
    {Remedy::kOffloadOptimizer, {"deepspeed", "ops/adam/cpu_adam.py"}},
});

// FSDP cannot be added to a job that DeepSpeed runs.
constexpr std::array kDeepSpeedDecides = {Remedy::kShardOptimizer, Remedy::kShardModel,
                                          Remedy::kShardStage};

}  // namespace

constinit const Vocabulary kDeepSpeedVocabulary{kDeepSpeedCode, kDeepSpeedSettings, kDeepSpeedSigns,
                                                kDeepSpeedDecides};

}  // namespace rankmem::diagnose
