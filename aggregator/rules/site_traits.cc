#include "aggregator/rules/site_traits.h"

#include "aggregator/rules/rule.h"

namespace rankmem {
namespace {

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool Matches(std::string_view pattern, std::string_view function) {
  return pattern.ends_with('*') ? function.starts_with(pattern.substr(0, pattern.size() - 1))
                                : function == pattern;
}

// Users and frameworks name these functions alike.
constexpr auto kActivitiesByFunction = std::to_array<std::pair<std::string_view, Activity>>({
    {"training_step", Activity::kTraining},
    {"train_step", Activity::kTraining},
    {"generate*", Activity::kGeneration},
    {"evaluat*", Activity::kEvaluation},
    {"eval_*", Activity::kEvaluation},
    {"validat*", Activity::kEvaluation},
    {"prediction_step", Activity::kEvaluation},
});

void EnterFunction(const Frame& frame, SiteTraits& traits) {
  traits.grad_is_off = GradIsOff(frame);
  for (const auto& [function, activity] : kActivitiesByFunction) {
    if (!traits.in_model && Matches(function, frame.name)) traits.caller_does = activity;
  }
  for (const rules::Framework* framework : rules::kFrameworks) {
    const std::string_view path = PathInPackage(frame.file, framework->package);
    if (path.empty()) continue;
    for (const rules::Rule& rule : framework->rules) {
      if (!path.starts_with(rule.path) || !Matches(rule.function, frame.name)) continue;
      if (rule.effect == rules::kNoFurtherRule) break;
      rule.effect(traits);
    }
  }
  // An optimizer may call a closure, which runs the forward and backward passes.
  const bool is_closure =
      Contains(frame.name, "closure") || (traits.in_builtin_optimizer && frame.user_code);
  if (is_closure && PathInPackage(frame.file, "torch").empty())
    traits.in_optimizer = traits.in_builtin_optimizer = false;
}

// Returns the traits of a site, given its innermost frame and the traits of its parent.
SiteTraits Enter(const Frame& frame, SiteTraits traits) {
  switch (frame.kind) {
    case v1::FRAME_KIND_PYTHON:
      EnterFunction(frame, traits);
      break;
    case v1::FRAME_KIND_MODULE:
      rules::InModel(traits);
      traits.in_main_model |= IsMainModel(frame);
      traits.in_optimizer = traits.in_builtin_optimizer = false;
      break;
    case v1::FRAME_KIND_BACKWARD:
      return {.in_backward = true};  // the frames above are those of the forward pass
    case v1::FRAME_KIND_RECOMPUTATION:
      traits.recomputing = true;
      break;
    case v1::FRAME_KIND_ANNOTATION:
      if (const std::optional<Category> category = CategoryOfTag(frame)) {
        traits.category = category;
        traits.category_is_tagged = true;
      }
      // Scopes are the only evidence in a C++ program, or in a Chrome trace without stacks.
      if (frame.name.starts_with("Optimizer.step") && !traits.in_backward)
        traits.in_optimizer = true;
      if (frame.name.starts_with("enumerate(DataLoader)")) traits.in_loader = true;
      if (frame.name == "allocator total" || frame.name == "unrecorded allocations")
        traits.allocator_total = true;
      break;
    case v1::FRAME_KIND_OPERATOR:
      traits.is_product = frame.name.ends_with("mm") || frame.name == "aten::linear" ||
                          frame.name == "aten::matmul" || frame.name == "aten::einsum";
      break;
    case v1::FRAME_KIND_THREAD:
      traits.communication = Contains(frame.name, "gloo") || Contains(frame.name, "nccl");
      break;
    default:
      break;
  }
  return traits;
}

}  // namespace

std::string_view TagOf(const SiteTable& sites, SiteId site) {
  // The frames above an autograd node are those of the forward pass.
  for (; site != 0 && sites[site].kind != v1::FRAME_KIND_BACKWARD; site = sites[site].parent) {
    const Frame& frame = sites[site];
    if (IsTag(frame)) return frame.name;
    for (const rules::Framework* framework : rules::kFrameworks) {
      const std::string_view file = framework->kv_cache;
      if (!file.empty() && frame.file.ends_with(file) &&
          PathInPackage(frame.file, framework->package) == file)
        return "KV cache";
    }
  }
  return {};
}

void SiteTraitsTable::Update() {
  for (auto site = static_cast<SiteId>(traits_.size()); site < sites_.size(); ++site) {
    SiteTraits traits = Enter(sites_[site], traits_[sites_[site].parent]);
    if (traits.in_model && traits.model_call == 0) traits.model_call = site;
    traits_.push_back(traits);
  }
}

}  // namespace rankmem
