#include "client/probe/core/tensor_names.h"

#include <algorithm>
#include <bit>

namespace rankmem::probe {

ring::SiteId TensorNames::Of(ring::TextId path) {
  const ring::SiteId name = dictionary_.Site(0, ring::FrameKind::kTensor, path);
  if (name != 0) paths_[name] = path;
  return name;
}

ring::SiteId TensorNames::OfFlatBuffer(std::span<const Share> shares) {
  uint64_t largest = 0;
  for (const Share& share : shares) largest = std::max(largest, share.size);
  const auto excess_bits = static_cast<unsigned>(std::bit_width(largest >> 32U));

  ring::SiteId chain = 0;
  for (const Share& share : shares) {
    const auto path = paths_.find(share.name);
    const ring::SiteRecord link{.frame_kind = ring::FrameKind::kTensor,
                                .parent = chain,
                                .name = path == paths_.end() ? 0 : path->second,
                                .column = static_cast<uint32_t>(share.size >> excess_bits)};
    if (link.column == 0) continue;
    if (!dictionary_.FindSite(link) && ++share_sites_ > kMaxShareSites) return 0;
    chain = dictionary_.Site(link);
  }
  return chain;
}

}  // namespace rankmem::probe
