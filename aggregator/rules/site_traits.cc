#include "aggregator/rules/site_traits.h"

#include "aggregator/rules/rule.h"

namespace rankmem {
namespace {

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

bool Matches(const rules::Rule& rule, std::string_view path, std::string_view function) {
  const std::string_view name = rule.function;
  return path.starts_with(rule.path) &&
         (name.ends_with('*') ? function.starts_with(name.substr(0, name.size() - 1))
                              : function == name);
}

void EnterFunction(const Frame& frame, SiteTraits& traits) {
  for (const rules::Framework* framework : rules::kFrameworks) {
    const std::string_view path = PathInPackage(frame.file, framework->package);
    if (path.empty()) continue;
    for (const rules::Rule& rule : framework->rules) {
      if (!Matches(rule, path, frame.name)) continue;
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
      traits.in_optimizer = traits.in_builtin_optimizer = false;
      break;
    case v1::FRAME_KIND_BACKWARD:
      return {.in_backward = true};  // the frames above are those of the forward pass
    case v1::FRAME_KIND_RECOMPUTATION:
      traits.recomputing = true;
      break;
    case v1::FRAME_KIND_ANNOTATION:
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

void SiteTraitsTable::Update() {
  for (auto site = static_cast<SiteId>(traits_.size()); site < sites_.size(); ++site) {
    traits_.push_back(Enter(sites_[site], traits_[sites_[site].parent]));
  }
}

}  // namespace rankmem
