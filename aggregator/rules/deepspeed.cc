// The rules for DeepSpeed's engine, and for the three stages of ZeRO.

#include "aggregator/rules/rule.h"

namespace rankmem::rules {
namespace {

using enum Category;

constexpr auto kDeepSpeedRules = std::to_array<Rule>({
    {"runtime/engine.py", "_take_model_step", InOptimizer},
    {"runtime/engine.py", "save_*", Saves},
    {"runtime/engine.py", "_zero3_consolidated_16bit_state_dict", Saves},
    {"runtime/engine.py", "allreduce_*", Communicates},
    {"runtime/comm/", kAnyFunction, Communicates},
    {"comm/", kAnyFunction, Communicates},

    {"runtime/zero/stage_1_and_2.py", "reduce_*", Communicates},
    {"runtime/zero/stage_1_and_2.py", "setup_buckets", Communicates},
    {"runtime/zero/stage_1_and_2.py", "copy_grads_in_partition", Makes<kGradient>},
    {"runtime/zero/stage_1_and_2.py", "get_flat_partition", Makes<kGradient>},
    {"runtime/zero/stage_1_and_2.py", "_build_compact_grad_partition_buffer", Makes<kGradient>},
    {"runtime/zero/stage_1_and_2.py", "_get_cpu_offload_accumulator_slice", Makes<kGradient>},

    {"runtime/zero/partition_parameters.py", "_all_gather*", Makes<kParameter>},
    {"runtime/zero/partition_parameters.py", "_allgather*", Makes<kParameter>},
    {"runtime/zero/partition_parameters.py", "wait", Makes<kParameter>},
    {"runtime/zero/stage3.py", "__reduce_and_partition_ipg_grads", Communicates},
    {"runtime/zero/stage3.py", "_prepare_fp32_grad_for_sub_group", Makes<kGradient>},
});

}  // namespace

constinit const Framework kDeepSpeed{"deepspeed", kDeepSpeedRules};

}  // namespace rankmem::rules
