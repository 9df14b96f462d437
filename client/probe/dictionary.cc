#include "client/probe/dictionary.h"

#include <bit>

#include "client/probe/hash.h"

namespace rankmem::probe {

ring::TextId Dictionary::Text(std::string_view text) {
  text = text.substr(0, kMaxTextBytes);
  if (text.empty()) return 0;
  if (const auto known = texts_.find(text); known != texts_.end()) return known->second;
  if (texts_.size() == kMaxTexts) return 0;

  const auto id = static_cast<ring::TextId>(texts_.size() + 1);
  texts_.emplace(text_storage_.emplace_back(text), id);
  for (bool more = true; more;) {
    ring::TextRecord piece;
    piece.size = text.copy(piece.bytes.data(), piece.bytes.size());
    definitions_.push_back(std::bit_cast<ring::Record>(piece));
    text.remove_prefix(piece.size);
    more = piece.size == piece.bytes.size();
  }
  return id;
}

ring::SiteId Dictionary::Site(const ring::SiteRecord& site) {
  if (const auto known = sites_.find(site); known != sites_.end()) return known->second;
  if (sites_.size() == kMaxSites) return site.parent;

  const auto id = static_cast<ring::SiteId>(sites_.size() + 1);
  sites_.emplace(site, id);
  definitions_.push_back(std::bit_cast<ring::Record>(site));
  return id;
}

size_t Dictionary::SiteHash::operator()(const ring::SiteRecord& site) const {
  return Mix(Mix(site.parent, uint64_t{site.name} << 32U),
             uint64_t{site.line} << 32U | site.column);
}

}  // namespace rankmem::probe
