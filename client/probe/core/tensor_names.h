// TensorNames gives tensors their names, such as `h.0.attn.weight`. A name is a site, so an event
// needs only its number. A tensor's type and shape are named in the same way.
//
// A flat buffer holds several tensors. Its name is a chain of sites with one frame for each of
// them, whose column is in proportion to that tensor's size.
//
// The Tracker owns it, and the probe's lock guards it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <unordered_map>

#include "client/probe/core/dictionary.h"

namespace rankmem::probe {

// A Share is one tensor's part of a flat buffer. Python passes arrays of these.
struct Share {
  uint64_t name = 0;  // a result of TensorNames::Of, or 0 for padding
  uint64_t size = 0;  // in any unit
};

class TensorNames {
 public:
  explicit TensorNames(Dictionary& dictionary) : dictionary_(dictionary) {}

  ring::SiteId Of(ring::TextId path);
  ring::SiteId OfFlatBuffer(std::span<const Share> shares);
  // Returns a site with a name such as `float32[8,512]`, or 0 beyond the limit.
  ring::SiteId OfShape(std::string_view dtype, std::span<const int64_t> sizes);

 private:
  // A buffer that is laid out anew in every step must leave room for call stacks.
  static constexpr size_t kMaxShareSites = Dictionary::kMaxSites / 4;
  static constexpr size_t kMaxShapes = Dictionary::kMaxTexts / 5;

  Dictionary& dictionary_;
  std::unordered_map<uint64_t, ring::TextId> paths_;  // by name
  size_t share_sites_ = 0;
  size_t shapes_ = 0;
  std::string shape_;  // reused, to spare an allocation for each tensor
};

}  // namespace rankmem::probe
