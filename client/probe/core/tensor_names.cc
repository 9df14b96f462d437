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

ring::SiteId TensorNames::OfShape(std::string_view dtype, std::span<const int64_t> sizes) {
  shape_.assign(dtype) += '[';
  for (const int64_t size : sizes) (shape_ += std::to_string(size)) += ',';
  if (!sizes.empty()) shape_.pop_back();
  shape_ += ']';
  std::optional<ring::TextId> text = dictionary_.FindText(shape_);
  if (!text && ++shapes_ <= kMaxShapes) text = dictionary_.Text(shape_);
  return !text || *text == 0 ? 0 : dictionary_.Site(0, ring::FrameKind::kTensor, *text);
}

}  // namespace rankmem::probe
