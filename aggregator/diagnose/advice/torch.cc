// The remedies in the terms of PyTorch itself.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kTorchSettings = std::to_array<Setting>({
    {Remedy::kCheckpointActivations, "use activation checkpointing"},
    {Remedy::kSmallerBatch, "lower the batch size and make up for it with gradient accumulation"},
    {Remedy::kShorterSamples,
     "limit the size of the largest batches, for example by their number of tokens"},
    {Remedy::kFuseLoss,
     "pass the hidden states and the layer's weight to torch.nn.functional.linear_cross_entropy, "
     "with "
     "options=torch.nn.LinearCrossEntropyOptions(), or to Liger Kernel's fused loss if your torch "
     "lacks that function"},
    {Remedy::kHalveFrozenWeights, "build or load them in that type"},
    {Remedy::kReduceEveryMicrobatch,
     "remove the call of set_requires_gradient_sync(False)",
     {"torch", "distributed/fsdp/_fully_shard/"}},
    {Remedy::kReduceEveryMicrobatch, "do not accumulate under no_sync()"},
    {Remedy::kShardOptimizer,
     "shard the optimizer state across ranks with ZeroRedundancyOptimizer or FSDP"},
    {Remedy::kShardModel,
     "shard the model across ranks with FSDP, or train it in a smaller data type such as bfloat16"},
    {Remedy::kMoreShards, "spread the shards over more ranks"},
    {Remedy::kSmallerMicrobatches, "make the microbatches smaller"},
    {Remedy::kFewerInFlight, "choose a schedule that keeps fewer microbatches in flight"},
    {Remedy::kFewerLayers, "give this stage fewer layers"},
    {Remedy::kShardStage, "shard it with FSDP among ranks of the same stage"},
});

constexpr auto kTorchSigns = std::to_array<Sign>({
    {Remedy::kCheckpointActivations, {"torch", "utils/checkpoint.py"}},
    {Remedy::kShardOptimizer, {"torch", "distributed/optim/zero_redundancy_optimizer.py"}},
    {Remedy::kShardOptimizer, {"torch", "distributed/fsdp/"}},
    {Remedy::kShardModel, {"torch", "distributed/fsdp/"}},
    {Remedy::kShardStage, {"torch", "distributed/fsdp/"}},
});

}  // namespace

constinit const Vocabulary kTorchVocabulary{{}, kTorchSettings, kTorchSigns};

}  // namespace rankmem::diagnose
