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
  bool is_product = false;  // the site is that of a matrix product
  bool communication = false;
  bool unsharded_parameter = false;
  bool allocator_total = false;  // stands for all memory of an allocator without a trace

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
