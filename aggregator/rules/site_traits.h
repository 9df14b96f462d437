#pragma once

#include <vector>

#include "aggregator/model/site_table.h"

namespace rankmem {

// What a site's frames say about the memory that is allocated there.
struct SiteTraits {
  bool in_model = false;  // a module or a compiled graph is running
  bool in_backward = false;
  bool recomputing = false;
  bool in_optimizer = false;  // its closure aside
  bool in_loader = false;
  bool builds_model = false;
  bool reads_file = false;        // torch.load or safetensors is running
  bool loads_state_dict = false;  // a module is copying from a state dict
  bool is_product = false;        // the site is that of a matrix product
  bool communication = false;
  bool ddp_bucket = false;
  bool unsharded_parameter = false;
  bool compiled = false;           // a compiled graph is running, whose kernels are no operators
  bool sharded_optimizer = false;  // it is ZeRO's
  bool foreach_optimizer = false;  // it updates all parameters at once
  bool fusable_optimizer = false;  // it has a fused form, and this is not that
  bool allocator_total = false;    // stands for memory whose allocations were not recorded

  // Within one of torch's own optimizers, where any call out of torch is to the closure.
  bool in_builtin_optimizer = false;

  bool in_forward() const { return !in_backward && !in_optimizer; }
};

// The traits of a run's sites. This is the one place that knows the names in PyTorch's source.
class SiteTraitsTable {
 public:
  explicit SiteTraitsTable(const SiteTable& sites) : sites_(sites) {}

  // Call after the SiteTable has grown.
  void Update();

  const SiteTable& sites() const { return sites_; }
  const SiteTraits& operator[](SiteId site) const { return traits_[site]; }

 private:
  const SiteTable& sites_;
  std::vector<SiteTraits> traits_{SiteTraits{}};
};

}  // namespace rankmem
