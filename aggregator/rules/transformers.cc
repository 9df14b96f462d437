// The rules for Hugging Face's transformers, whose Trainer also runs TRL's loops.

#include "aggregator/rules/rule.h"

namespace rankmem::rules {
namespace {

constexpr auto kTransformersRules = std::to_array<Rule>({
    {"modeling_utils.py", "save_pretrained", Saves},
    {"trainer.py", "save_model", Saves},
    {"trainer.py", "_save*", Saves},
});

}  // namespace

constinit const Framework kTransformers{"transformers", kTransformersRules, "cache_utils.py"};

}  // namespace rankmem::rules
