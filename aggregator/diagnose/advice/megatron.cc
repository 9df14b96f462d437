// The settings of Megatron-Core.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kMegatronCode = std::to_array<Code>({{"megatron", "core/"}});

constexpr std::string_view kLowerMicrobatch =
    "lower the `micro_batch_size` and raise `num_microbatches` to match";

constexpr auto kMegatronSettings = std::to_array<Setting>({
    {Remedy::kCheckpointActivations,
     R"(set `recompute_granularity="full"`, `recompute_method="uniform"` and )"
     "`recompute_num_layers=1` in `TransformerConfig`",
     {"megatron", "core/transformer/transformer_block.py"}},
    {Remedy::kSmallerBatch, kLowerMicrobatch},
    {Remedy::kFuseOptimizer,
     "install Transformer Engine or Apex, whose fused optimizer `get_megatron_optimizer` then "
     "takes "
     "in the place of torch's",
     {"megatron", "core/optimizer/"}},
    {Remedy::kShardOptimizer,
     "set `use_distributed_optimizer=True` in both `OptimizerConfig` and "
     "`DistributedDataParallelConfig`"},
    {Remedy::kOffloadOptimizer,
     "set `optimizer_cpu_offload=True` and `optimizer_offload_fraction=1.0` in `OptimizerConfig`",
     {"megatron", "core/optimizer/"}},
    {Remedy::kShardModel,
     "raise `tensor_model_parallel_size` or `pipeline_model_parallel_size`, in both "
     "`initialize_model_parallel` and `TransformerConfig`"},
    {Remedy::kSmallerMicrobatches, kLowerMicrobatch},
    {Remedy::kFewerLayers,
     "give this stage fewer layers with `pipeline_model_parallel_layout` in `TransformerConfig`"},
    {Remedy::kShardStage,
     "raise `tensor_model_parallel_size` in both `initialize_model_parallel` and "
     "`TransformerConfig`"},
});

constexpr auto kMegatronSigns = std::to_array<Sign>({
    {Remedy::kCheckpointActivations,
     {"megatron", "core/transformer/transformer_block.py", "_checkpointed_forward"}},
    {Remedy::kShardOptimizer, {"megatron", "core/optimizer/distrib_optimizer.py"}},
    {Remedy::kShardOptimizer, {"torch", "distributed/fsdp/"}},
    {Remedy::kFewerInFlight, {"megatron", "core/pipeline_parallel/schedules.py"}},  // all are 1F1B
});

constexpr std::array kMegatronDecides = {Remedy::kFuseOptimizer, Remedy::kShardOptimizer,
                                         Remedy::kShardModel};

}  // namespace

constinit const Vocabulary kMegatronVocabulary{kMegatronCode, kMegatronSettings, kMegatronSigns,
                                               kMegatronDecides};

}  // namespace rankmem::diagnose
