// The rules for safetensors, which reads checkpoints.

#include "aggregator/rules/rule.h"

namespace rankmem::rules {
namespace {

constexpr auto kSafetensorsRules = std::to_array<Rule>({
    {"torch.py", "save*", Saves},
    {"torch.py", "load*", ReadsFile},
});

}  // namespace

constinit const Framework kSafetensors{"safetensors", kSafetensorsRules};

}  // namespace rankmem::rules
