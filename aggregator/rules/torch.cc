// The rules for PyTorch itself, including DDP, FSDP, torch.compile and its optimizers.

#include "aggregator/rules/rule.h"

namespace rankmem::rules {
namespace {

using enum Category;

void MakesDdpBuckets(SiteTraits& site) { site.communication = site.ddp_bucket = true; }
void MovesInputs(SiteTraits& site) { site.communication = site.ddp_bucket = false; }

void TurnsGradOff(SiteTraits& site) { site.turned_grad_off = true; }

void RunsCompiledGraph(SiteTraits& site) {
  site.compiled = true;
  if (!site.in_optimizer) site.in_model = true;
}

void InBuiltinOptimizer(SiteTraits& site) { site.in_optimizer = site.in_builtin_optimizer = true; }

// The wrapper goes around the `step` of any optimizer, also of one that the user has written.
void WrapsOptimizerStep(SiteTraits& site) { site.in_builtin_optimizer = false; }

void InShardedOptimizer(SiteTraits& site) {
  InBuiltinOptimizer(site);
  site.sharded_optimizer = true;
}

void UpdatesAllAtOnce(SiteTraits& site) {
  site.foreach_optimizer = true;
  site.fusable_optimizer = false;
}

void UpdatesOneByOne(SiteTraits& site) { site.foreach_optimizer = site.fusable_optimizer = false; }
void HasFusedForm(SiteTraits& site) { site.fusable_optimizer = true; }

constexpr auto kTorchRules = std::to_array<Rule>({
    // A CUDA snapshot's stacks have no frames for modules, and show them only by these.
    {"nn/modules/module.py", "_call_impl", InModel},
    {"nn/modules/", "__init__", BuildsModel},
    {"nn/modules/module.py", "_apply", BuildsModel},
    {"nn/modules/module.py", "_load_from_state_dict", LoadsStateDict},
    {"serialization.py", "load", ReadsFile},
    {"serialization.py", "save", Saves},
    {"nn/modules/module.py", "state_dict", Saves},
    {"autograd/function.py", "apply", TurnsGradOff},
    {"utils/data/", kAnyFunction, InLoader},
    {"autograd/__init__.py", "_make_grads", InBackward},
    {"_functorch/_aot_autograd/runtime_wrappers.py", kAnyFunction, RunsCompiledGraph},
    {"fx/graph_module.py", kAnyFunction, RunsCompiledGraph},

    {"distributed/distributed_c10d.py", kAnyFunction, Communicates},
    {"nn/parallel/distributed.py", "_ddp_init_helper", MakesDdpBuckets},
    {"nn/parallel/distributed.py", "_pre_forward", MakesDdpBuckets},  // It rebuilds them once.
    {"distributed/utils.py", "_recursive_to", MovesInputs},           // _pre_forward calls this.
    {"nn/parallel/distributed.py", "_distributed_broadcast_coalesced", Communicates},
    {"nn/parallel/distributed.py", "main_hook", Communicates},
    {"distributed/utils.py", "_sync_params_and_buffers", Communicates},
    {"distributed/utils.py", "_verify_param_shape_across_processes", Communicates},
    {"distributed/algorithms/ddp_comm_hooks/", kAnyFunction, Communicates},
    {"distributed/checkpoint/state_dict_saver.py", kAnyFunction, Saves},
    {"distributed/checkpoint/state_dict.py", "get_*", Saves},
    {"distributed/optim/zero_redundancy_optimizer.py", "consolidate_state_dict", Saves},

    {"distributed/fsdp/", "_pre_forward", TurnsGradOff},
    {"distributed/fsdp/", "_root_pre_forward", TurnsGradOff},
    {"distributed/fsdp/_flat_param.py", "_alloc_padded_unsharded_flat_param", Makes<kParameter>},
    {"distributed/fsdp/_flat_param.py", "_use_low_precision_shard", Makes<kParameter>},
    {"distributed/fsdp/_runtime_utils.py", "_post_backward_hook", Makes<kGradient>},
    {"distributed/fsdp/_optim_utils.py", "_optim_state_dict", Saves},
    {"distributed/fsdp/_fully_shard/_fsdp_collectives.py", kAnyFunction, Communicates},
    {"distributed/fsdp/_fully_shard/_fsdp_param.py", "init_all_gather_outputs", Makes<kParameter>},
    {"distributed/fsdp/_fully_shard/_fsdp_param.py", "alloc_storage", Makes<kParameter>},

    // A stage receives into new buffers. Older versions of torch make them once, and keep them.
    {"distributed/pipelining/stage.py", "get_fwd_recv_ops", Makes<kActivation>},
    {"distributed/pipelining/stage.py", "get_bwd_recv_ops", Makes<kAutogradDetail>},
    {"distributed/pipelining/stage.py", "_prepare_forward_infra", Communicates},
    {"distributed/pipelining/stage.py", "_prepare_backward_infra", Communicates},

    // These two files are in optim/, but do not update parameters from gradients.
    {"optim/swa_utils.py", kAnyFunction, kNoFurtherRule},
    {"optim/lr_scheduler.py", kAnyFunction, kNoFurtherRule},
    {"optim/", kAnyFunction, InBuiltinOptimizer},
    {"optim/optimizer.py", kAnyFunction, WrapsOptimizerStep},
    {"distributed/optim/zero_redundancy_optimizer.py", kAnyFunction, InShardedOptimizer},
    {"", "_multi_tensor_*", UpdatesAllAtOnce},
    {"", "_single_tensor_*", UpdatesOneByOne},
    {"optim/adam.py", "_multi_tensor_adam", HasFusedForm},
    {"optim/adam.py", "_single_tensor_adam", HasFusedForm},
    {"optim/adamw.py", "_multi_tensor_adamw", HasFusedForm},
    {"optim/adamw.py", "_single_tensor_adamw", HasFusedForm},
    {"optim/sgd.py", "_multi_tensor_sgd", HasFusedForm},
    {"optim/sgd.py", "_single_tensor_sgd", HasFusedForm},
    {"optim/adagrad.py", "_multi_tensor_adagrad", HasFusedForm},
    {"optim/adagrad.py", "_single_tensor_adagrad", HasFusedForm},
});

}  // namespace

constinit const Framework kTorch{"torch", kTorchRules};

}  // namespace rankmem::rules
