#include "aggregator/diagnose/graph_sites.h"

namespace rankmem::diagnose {

GraphSites::GraphSites(const SiteTraitsTable& traits) : traits_(traits) {
  for (SiteId site = 1; site < traits.size(); ++site) {
    const Frame& frame = traits.sites()[site];
    if (frame.kind != v1::FRAME_KIND_BACKWARD) continue;
    sites_.insert(frame.parent);
    if (const SiteId call = traits[frame.parent].model_call; call != 0) calls_.insert(call);
  }
}

bool BuildsGraph(const SiteTraits& site) {
  return site.in_model && !site.in_backward && !site.grad_is_off;
}

size_t CountGraphSites(std::span<const PeakPart> parts, const SiteTraitsTable& traits) {
  absl::flat_hash_set<SiteId> sites;
  for (const PeakPart& part : parts) {
    if (BuildsGraph(traits[part.site])) sites.insert(part.site);
  }
  return sites.size();
}

SiteId CallerOfOperator(const SiteTable& sites, SiteId site) {
  while (sites[site].kind == v1::FRAME_KIND_OPERATOR) site = sites[site].parent;
  return site;
}

}  // namespace rankmem::diagnose
