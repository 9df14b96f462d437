#include "client/probe/core/dictionary.h"

#include <array>
#include <bit>

#include "client/probe/core/hash.h"

namespace rankmem::probe {

void AppendInPieces(ring::Kind kind, std::string_view text, std::vector<ring::Record>& records) {
  for (bool more = true; more;) {
    ring::TextRecord piece{.kind = kind};
    piece.size = text.copy(piece.bytes.data(), piece.bytes.size());
    records.push_back(std::bit_cast<ring::Record>(piece));
    text.remove_prefix(piece.size);
    more = piece.size == piece.bytes.size();
  }
}

ring::TextId Dictionary::Text(std::string_view text) {
  text = text.substr(0, kMaxTextBytes);
  if (const std::optional<ring::TextId> known = FindText(text)) return *known;
  if (texts_.size() < kMaxTexts && text_bytes_ + text.size() <= kMaxTotalTextBytes)
    return AddText(text);
  overflowed_ = true;
  return 0;
}

std::optional<ring::TextId> Dictionary::FindText(std::string_view text) const {
  if (text.empty()) return 0;
  const ring::TextId* known = texts_.Find(text.substr(0, kMaxTextBytes));
  return known ? std::optional(*known) : std::nullopt;
}

ring::SiteId Dictionary::Site(const ring::SiteRecord& site) {
  if (const std::optional<ring::SiteId> known = FindSite(site)) return *known;
  if (sites_.size() < kMaxSites) return AddSite(site);
  overflowed_ = true;
  return site.parent;
}

std::optional<ring::SiteId> Dictionary::FindSite(const ring::SiteRecord& site) const {
  const ring::SiteId* known = sites_.Find(site);
  return known ? std::optional(*known) : std::nullopt;
}

ring::SiteId Dictionary::InternalAnnotation(std::string_view name) {
  const std::optional<ring::TextId> text = FindText(name);
  const ring::SiteRecord site{.frame_kind = ring::FrameKind::kAnnotation,
                              .name = text ? *text : AddText(name)};
  const std::optional<ring::SiteId> known = FindSite(site);
  return known ? *known : AddSite(site);
}

void Dictionary::DefinePlacement(std::string_view json) {
  placement_bytes_ += json.size();
  if (placement_bytes_ <= kMaxTotalPlacementBytes)
    AppendInPieces(ring::Kind::kPlacement, json, definitions_);
}

std::vector<ring::SiteRecord> Dictionary::CopySites() const {
  std::vector<ring::SiteRecord> sites;
  for (const ring::Record& record : definitions_) {
    if (record.kind == ring::Kind::kSite) sites.push_back(std::bit_cast<ring::SiteRecord>(record));
  }
  return sites;
}

ring::TextId Dictionary::AddText(std::string_view text) {
  const auto id = static_cast<ring::TextId>(texts_.size() + 1);
  texts_.Set(text_storage_.emplace_back(text), id);
  text_bytes_ += text.size();
  AppendInPieces(ring::Kind::kText, text, definitions_);
  return id;
}

ring::SiteId Dictionary::AddSite(const ring::SiteRecord& site) {
  const auto id = static_cast<ring::SiteId>(sites_.size() + 1);
  sites_.Set(site, id);
  definitions_.push_back(std::bit_cast<ring::Record>(site));
  return id;
}

size_t Dictionary::SiteHash::operator()(const ring::SiteRecord& site) const {
  uint64_t hash = 0;
  for (const uint64_t word : std::bit_cast<std::array<uint64_t, 4>>(site)) hash = Mix(hash, word);
  return hash;
}

}  // namespace rankmem::probe
