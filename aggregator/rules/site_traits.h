// SiteTraits say what a site's call stack means for the memory that is allocated there, such as
// that it is allocated in a data loader or in the backward pass. A SiteTraitsTable works them out
// for each site of a SiteTable, by the rules in rule.h.
//
// The owner of a SiteTable owns its SiteTraitsTable too, and the same rules for threads apply.
#pragma once

#include <optional>

#include "aggregator/model/append_only.h"
#include "aggregator/model/category.h"
#include "aggregator/model/site_table.h"

namespace rankmem {

// The order is that of the fields of v1::ActivityBytes.
enum class Activity : uint8_t { kSetup, kTraining, kGeneration, kEvaluation, kSaving };

struct SiteTraits {
  SiteId model_call = 0;                  // the outermost call of a module or a compiled graph
  std::optional<Activity> caller_does{};  // by the name of a function on the stack
  std::optional<Category> category{};     // that a rule or a tag gives
  bool category_is_tagged = false;

  bool in_model = false;  // a module or a compiled graph is running
  bool in_backward = false;
  bool recomputing = false;
  bool in_optimizer = false;  // an optimizer's step is running, and not its closure
  bool in_loader = false;
  bool builds_model = false;
  bool reads_file = false;        // torch.load or safetensors is running
  bool loads_state_dict = false;  // a module is copying from a state dict
  bool is_product = false;        // the site is that of a matrix product
  bool communication = false;
  bool ddp_bucket = false;
  bool saves = false;  // a checkpoint is being gathered or written
  bool in_main_model = false;
  bool grad_is_off = false;
  bool turned_grad_off = false;    // A framework has, so it says nothing about the program.
  bool compiled = false;           // a compiled graph is running, whose kernels are no operators
  bool sharded_optimizer = false;  // the optimizer is ZeroRedundancyOptimizer
  bool foreach_optimizer = false;  // the optimizer updates all parameters at once
  bool fusable_optimizer = false;  // the optimizer could be fused, but is not
  bool allocator_total = false;    // stands for memory whose allocations were not recorded

  // One of torch's own optimizers is running, so any call out of torch is a call of the closure.
  bool in_builtin_optimizer = false;

  bool in_training() const { return in_model || in_backward || in_optimizer; }
  bool in_forward() const { return !in_backward && !in_optimizer; }
};

// Returns the name that `rankmem.tag()` or a framework's table gives the memory of a site, if any.
std::string_view TagOf(const SiteTable& sites, SiteId site);

class SiteTraitsTable {
 public:
  explicit SiteTraitsTable(const SiteTable& sites) : sites_(sites) {}

  // Works out the traits of new sites. Call this after the SiteTable has grown.
  void Update();

  SiteId size() const { return traits_.size(); }
  const SiteTable& sites() const { return sites_; }
  const SiteTraits& operator[](SiteId site) const { return traits_[site]; }
  std::span<const SiteTraits> view() const { return traits_.view(); }

 private:
  const SiteTable& sites_;
  AppendOnly<SiteTraits> traits_{SiteTraits{}};
};

}  // namespace rankmem
