// A rule says what it means for memory when a certain function of a framework is on the stack. For
// example, whatever is allocated below torch/utils/data/ is allocated by a data loader:
//
//   {"utils/data/", kAnyFunction, InLoader}
//
// Each framework has one file with a table of rules. To support another, add such a file, and enter
// it in kFrameworks below. The tables are constants, so any thread may read them.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include "aggregator/rules/site_traits.h"

namespace rankmem::rules {

inline constexpr std::string_view kAnyFunction = "*";

// In the place of an effect, this keeps the rules after it from applying to the frame.
inline constexpr std::nullptr_t kNoFurtherRule = nullptr;

struct Rule {
  std::string_view path;      // the start of the file's path within the package
  std::string_view function;  // a name, or the start of one followed by `*`
  void (*effect)(SiteTraits&);
};

// All rules that match a frame are applied in order, so a later one can take back an earlier one.
struct Framework {
  std::string_view package;  // the name that Python imports
  std::span<const Rule> rules;
  std::string_view kv_cache{};  // the file that allocates the cache of keys and values, if any
};

extern const Framework kTorch;
extern const Framework kSafetensors;
extern const Framework kTransformers;
extern const Framework kDeepSpeed;
extern const Framework kMegatron;
inline constexpr std::array kFrameworks = {&kTorch, &kSafetensors, &kTransformers, &kDeepSpeed,
                                           &kMegatron};

// The effects below are of use to any framework.
//
// A data loader's transforms may be modules, but are no part of the model.
inline void InModel(SiteTraits& site) { site.in_model = !site.in_loader; }
inline void InBackward(SiteTraits& site) { site = {.in_backward = true}; }
inline void InLoader(SiteTraits& site) { site.in_loader = true; }
inline void BuildsModel(SiteTraits& site) { site.builds_model = true; }
inline void ReadsFile(SiteTraits& site) { site.reads_file = true; }
inline void LoadsStateDict(SiteTraits& site) { site.loads_state_dict = true; }
inline void Communicates(SiteTraits& site) { site.communication = true; }
inline void InOptimizer(SiteTraits& site) { site.in_optimizer = true; }
inline void Saves(SiteTraits& site) { site.saves = true; }

template <Category kCategory>
void Makes(SiteTraits& site) {
  if (!site.category_is_tagged) site.category = kCategory;
}

}  // namespace rankmem::rules
