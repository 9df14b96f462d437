#include "aggregator/analysis/data_flow.h"

#include <algorithm>
#include <ranges>
#include <vector>

namespace rankmem {
namespace {

struct Value {
  bool weight = false;      // a parameter, or made of parameters alone
  bool activation = false;  // made by the model
  bool feeds_model = false;
  bool made_here = false;  // by a traced operator
  bool updated = false;    // in place, from a gradient
};

class DataFlow {
 public:
  DataFlow(std::span<const OperatorCall> calls, const SiteTraitsTable& traits, Chunk& chunk)
      : calls_(calls),
        traits_(traits),
        allocations_(chunk.allocations),
        carried_(chunk.carried),
        values_(allocations_.size()),
        is_update_(calls.size()),
        is_model_(calls.size()) {}

  void Run() {
    FollowGradients();
    FindBareParameters();
    FollowUsesBackwards();  // so far, only to modules and to backward
    FollowParameters();
    FollowUsesBackwards();
    Conclude();
    FindWorkspaces();
  }

 private:
  bool IsParameter(uint32_t index) const {
    const Allocation& allocation = allocations_[index];
    return allocation.category == Category::kParameter || allocation.proven == Category::kParameter;
  }

  bool CarriesGradient(uint32_t index) const {
    const Allocation& allocation = allocations_[index];
    if (IsParameter(index) || allocation.role == v1::ROLE_LEAF) return false;
    return allocation.from_gradient || allocation.category == Category::kGradient ||
           allocation.category == Category::kAutogradDetail;
  }

  // Finds the parameter updates that are written by hand, without an optimizer.
  void FollowGradients() {
    for (size_t i = 0; i < calls_.size(); ++i) {
      const OperatorCall& call = calls_[i];
      const SiteTraits& site = traits_[call.site];
      // A gradient that is used inside the model, as in a gradient penalty, updates nothing.
      if (!site.in_forward() || site.in_model) continue;
      is_update_[i] =
          std::ranges::any_of(call.reads, [&](uint32_t a) { return CarriesGradient(a); });
      if (!is_update_[i]) continue;
      for (const uint32_t index : call.writes)
        allocations_[index].from_gradient = values_[index].updated = true;
      for (const uint32_t index : call.makes) allocations_[index].from_gradient = true;
    }
  }

  // A leaf that is updated from a gradient is a parameter, even if no module holds it. The
  // exception is an adversarial input, which is passed to modules that have weights of their own,
  // and does not last from step to step.
  void FindBareParameters() {
    std::vector<bool> given_to_module(allocations_.size());
    bool modules_have_weights = false;
    for (const OperatorCall& call : calls_) {
      if (!traits_[call.site].in_model) continue;
      for (const uint32_t index : call.reads) {
        given_to_module[index] = true;
        modules_have_weights |= allocations_[index].role == v1::ROLE_PARAMETER;
      }
    }
    for (uint32_t index = 0; index < allocations_.size(); ++index) {
      Allocation& allocation = allocations_[index];
      if (!allocation.from_gradient || allocation.role != v1::ROLE_LEAF) continue;
      const bool lasts = index < carried_ && !allocation.freed && values_[index].updated;
      const bool is_data =
          modules_have_weights && (given_to_module[index] || allocation.proven == Category::kInput);
      if (lasts || !is_data) allocation.proven = Category::kParameter;
    }
  }

  void FollowParameters() {
    for (uint32_t index = 0; index < values_.size(); ++index) {
      values_[index].weight = IsParameter(index);
      values_[index].activation = allocations_[index].category == Category::kActivation;
    }
    for (size_t i = 0; i < calls_.size(); ++i) {
      const OperatorCall& call = calls_[i];
      // An operator's result is judged by its operands, not by where it is made.
      for (const uint32_t index : call.makes) {
        values_[index].activation = false;
        values_[index].made_here = true;
      }
      if (!traits_[call.site].in_forward() || is_update_[i]) continue;
      const auto reads = [&](auto test) {
        return std::ranges::any_of(call.reads, [&](uint32_t a) { return test(values_[a]); });
      };
      const bool weight = reads([](const Value& value) { return value.weight; });
      const bool data = reads([](const Value& value) { return !value.weight; });
      // Outside of modules, mixing weights with other tensors may also be a moving average. A
      // forward pass leaves something that a module or backward needs.
      const bool needed =
          reads([](const Value& value) { return !value.weight && value.feeds_model; }) ||
          std::ranges::any_of(call.makes, [&](uint32_t a) { return values_[a].feeds_model; });
      is_model_[i] =
          reads([](const Value& value) { return value.activation; }) ||
          (weight && (traits_[call.site].in_model || (data && needed && call.writes.empty())));
      for (const auto* results : {&call.writes, &call.makes}) {
        for (const uint32_t index : *results) {
          values_[index].activation |= is_model_[i] && !IsParameter(index);
          values_[index].weight |= weight && !is_model_[i];
        }
      }
    }
  }

  void FollowUsesBackwards() {
    for (size_t i = calls_.size(); i-- > 0;) {
      const OperatorCall& call = calls_[i];
      const SiteTraits& site = traits_[call.site];
      if (site.in_optimizer || is_update_[i]) continue;
      const auto feeds = [&](uint32_t a) { return values_[a].feeds_model && !IsParameter(a); };
      if (is_model_[i] || site.in_model || site.in_backward ||
          std::ranges::any_of(call.makes, feeds) || std::ranges::any_of(call.writes, feeds)) {
        for (const uint32_t index : call.reads) values_[index].feeds_model = true;
      }
    }
  }

  void Conclude() {
    for (uint32_t index = 0; index < values_.size(); ++index) {
      Allocation& allocation = allocations_[index];
      const Value& value = values_[index];
      if (IsParameter(index) || !traits_[allocation.site].in_forward()) continue;
      if (allocation.from_gradient && !value.feeds_model) {
        if (allocation.freed && value.made_here) allocation.proven = Category::kTemporary;
      } else if (value.activation || (value.weight && value.feeds_model)) {
        allocation.proven = Category::kActivation;
      } else if (value.feeds_model) {
        allocation.proven = Category::kInput;
      }
    }
  }

  // cuBLAS allocates its workspace during a thread's first matrix product, and keeps it.
  void FindWorkspaces() {
    std::vector<bool> read(allocations_.size());
    for (const OperatorCall& call : calls_) {
      for (const uint32_t index : call.reads) read[index] = true;
    }
    for (const OperatorCall& call : calls_) {
      const auto results = std::ranges::count_if(
          call.makes, [&](uint32_t a) { return !allocations_[a].freed_in_call; });
      if (!traits_[call.site].is_product || results < 2) continue;
      for (const uint32_t index : call.makes) {
        Allocation& a = allocations_[index];
        if (a.device != kCpu && !a.freed && !read[index] && a.role == v1::ROLE_UNSPECIFIED) {
          a.given = a.proven = Category::kUnknown;
        }
      }
    }
  }

  std::span<const OperatorCall> calls_;
  const SiteTraitsTable& traits_;
  std::vector<Allocation>& allocations_;
  uint32_t carried_;
  std::vector<Value> values_;
  std::vector<bool> is_update_;  // by call: it works on gradients, outside backward and optimizers
  std::vector<bool> is_model_;   // by call: it is part of a forward computation
};

}  // namespace

void FollowDataFlow(std::span<const OperatorCall> calls, const SiteTraitsTable& traits,
                    Chunk& chunk) {
  DataFlow(calls, traits, chunk).Run();
}

}  // namespace rankmem
