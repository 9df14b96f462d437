// The rules for Megatron-Core.

#include "aggregator/rules/rule.h"

namespace rankmem::rules {
namespace {

using enum Category;

constexpr auto kMegatronRules = std::to_array<Rule>({
    {"core/optimizer/optimizer.py", "step", InOptimizer},
    {"core/optimizer/", "_copy_model_grads_to_main_grads", Makes<kGradient>},
    {"core/distributed/finalize_model_grads.py", kAnyFunction, Communicates},
    {"core/parallel_state.py", kAnyFunction, Communicates},
    {"core/utils.py", "get_tensor", Communicates},  // the buffer that all-gathers share
    {"core/pipeline_parallel/p2p_communication.py", "create_tensor_recv_prev", Makes<kActivation>},
    {"core/pipeline_parallel/p2p_communication.py", "create_tensor_recv_next",
     Makes<kAutogradDetail>},
    {"core/pipeline_parallel/schedules.py", "custom_backward", InBackward},
    {"core/dist_checkpointing/serialization.py", "save", Saves},
});

}  // namespace

constinit const Framework kMegatron{"megatron", kMegatronRules};

}  // namespace rankmem::rules
