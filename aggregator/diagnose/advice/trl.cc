// The settings that TRL's configurations have beyond those of TrainingArguments, their base.
#include "aggregator/diagnose/advice/settings.h"

namespace rankmem::diagnose {
namespace {

constexpr auto kTrlCode = std::to_array<Code>({{"trl", "trainer/"}});

constexpr auto kTrlSettings = std::to_array<Setting>({
    {Remedy::kShorterSamples,
     "lower `max_length` in `SFTConfig`",
     {"trl", "trainer/sft_trainer.py"}},
    {Remedy::kShorterSamples,
     "lower `max_length` in `DPOConfig`",
     {"trl", "trainer/dpo_trainer.py"}},
    {Remedy::kShorterSamples,
     "lower `max_completion_length` in `GRPOConfig`",
     {"trl", "trainer/grpo_trainer.py"}},
    {Remedy::kSmallerInference,
     "lower `steps_per_generation` or `max_completion_length` in `GRPOConfig`",
     {"trl", "trainer/grpo_trainer.py", "_generate_and_score_completions"}},
});

}  // namespace

constinit const Vocabulary kTrlVocabulary{kTrlCode, kTrlSettings};

}  // namespace rankmem::diagnose
