// The fields of the configuration that a recipe of torchtitan returns.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kTorchtitanCode = std::to_array<Code>({{"torchtitan", "training_engine.py"}});

constexpr std::string_view kRaiseDegrees =
    "raise `parallelism.data_parallel_shard_degree` or `parallelism.tensor_parallel_degree` in "
    "`Trainer.Config`";

constexpr auto kTorchtitanSettings = std::to_array<Setting>({
    {Remedy::kCheckpointActivations,
     "set `activation_remat=FullActivationRematConfig()` in `Trainer.Config`"},
    {Remedy::kSmallerBatch,
     "lower `training.num_tokens_per_microbatch_per_dp_rank` in `Trainer.Config` and keep the "
     "step's size with `training.num_tokens_per_train_step`"},
    {Remedy::kFuseLoss, "set `loss=ChunkedLossWrapper.Config()` in `Trainer.Config`"},
    {Remedy::kReduceEveryMicrobatch,
     "set `parallelism.fsdp_defer_gradient_reduction=False` in `Trainer.Config`"},
    {Remedy::kFuseOptimizer, "set `fused=True` in `AdamW.Config`", {"torch", "optim/adam.py"}},
    {Remedy::kShardOptimizer, kRaiseDegrees},
    {Remedy::kOffloadOptimizer, "set `training.enable_cpu_offload=True` in `Trainer.Config`"},
    {Remedy::kShardModel, kRaiseDegrees},
    {Remedy::kMoreShards, kRaiseDegrees},
    {Remedy::kSmallerMicrobatches,
     "lower `training.num_tokens_per_microbatch_per_dp_rank` in `Trainer.Config`"},
    {Remedy::kFewerInFlight,
     "choose a `parallelism.pipeline_parallel_schedule` that keeps fewer microbatches in flight"},
    {Remedy::kFewerLayers,
     "give this stage fewer layers with "
     "`parallelism.pipeline_parallel_module_fqns_per_model_part`"},
    {Remedy::kShardStage, kRaiseDegrees},
});

// The default policy wraps each block in torch's checkpoint too, but keeps nearly everything.
constexpr auto kTorchtitanSigns = std::to_array<Sign>({
    {Remedy::kCheckpointActivations, {"torch_remat", "_api.py", "_run_recompute_op"}},
});
constexpr std::array kTorchtitanDecides = {Remedy::kCheckpointActivations};

}  // namespace

constinit const Vocabulary kTorchtitanVocabulary{kTorchtitanCode, kTorchtitanSettings,
                                                 kTorchtitanSigns, kTorchtitanDecides};

}  // namespace rankmem::diagnose
