// A remedy is a way to use less memory, such as activation checkpointing. A framework that runs the
// training loop has a setting for it, and its users cannot follow advice on code that they do not
// own. So each framework has one file here, with a table that words the remedies in its own terms.
//
// To support another framework, add such a file, and enter it in kVocabularies below. Put each name
// in backticks, and name the class that takes a setting in the same clause: tests/advice.py holds
// them against the installed framework. The tables are constants, so any thread may read them.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>

namespace rankmem::diagnose {

enum class Remedy : uint8_t {
  kCheckpointActivations,
  kSmallerBatch,
  kShorterSamples,
  kEvenBatches,       // across the ranks
  kSmallerInference,  // a smaller batch for evaluation or generation
  kOffloadPredictions,
  kReducePredictions,
  kFuseLoss,
  kHalveFrozenWeights,
  kReduceEveryMicrobatch,
  kFuseOptimizer,
  kShardOptimizer,
  kOffloadOptimizer,
  kShardModel,
  kMoreShards,
  kViewGradients,
  kSmallerBuckets,
  kSaveShards,
  kFewerWorkers,
  // These are for a stage of a pipeline.
  kSmallerMicrobatches,
  kFewerInFlight,
  kFewerLayers,
  kShardStage,
};

// Code matches the frames of some functions. The empty Code stands for no condition.
struct Code {
  std::string_view package{};   // the name that Python imports
  std::string_view path{};      // the start of the file's path within the package
  std::string_view function{};  // any, if this is empty
  // A frame does not count if a module of the user's own has called it.
  bool outside_own_modules = false;
};

inline constexpr Code kBroadcastOfWeights{"torch", "distributed/utils.py",
                                          "_sync_params_and_buffers"};

struct Setting {
  Remedy remedy;
  std::string_view clause;  // what to do, without a capital or a full stop
  Code needs{};             // the setting applies only if this code has run
};

// A remedy is in use already if this code has run.
struct Sign {
  Remedy remedy;
  Code code;
};

struct Vocabulary {
  std::span<const Code> recognised_by;  // any of these
  std::span<const Setting> settings;    // the first that applies is taken
  std::span<const Sign> signs{};
  // For these remedies, only this framework's settings and signs count, even if another calls it.
  std::span<const Remedy> decides{};
};

extern const Vocabulary kTrlVocabulary;
extern const Vocabulary kTrainerVocabulary;
extern const Vocabulary kLightningVocabulary;
extern const Vocabulary kTorchtitanVocabulary;
extern const Vocabulary kMegatronVocabulary;
extern const Vocabulary kAccelerateVocabulary;
extern const Vocabulary kDeepSpeedVocabulary;
extern const Vocabulary kTransformersModelVocabulary;
// A framework comes before those that it may call.
inline constexpr std::array kVocabularies = {&kTrlVocabulary,       &kTrainerVocabulary,
                                             &kLightningVocabulary, &kTorchtitanVocabulary,
                                             &kMegatronVocabulary,  &kAccelerateVocabulary,
                                             &kDeepSpeedVocabulary, &kTransformersModelVocabulary};

// Under the others, the user writes the loop.
inline constexpr std::array kRunTheLoop = {&kTrainerVocabulary, &kLightningVocabulary,
                                           &kTorchtitanVocabulary, &kMegatronVocabulary};

// This one is for a loop of the user's own, and for the remedies that a framework has no word for.
extern const Vocabulary kTorchVocabulary;

}  // namespace rankmem::diagnose
