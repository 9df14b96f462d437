// The Dictionary gives numbers to texts and to sites, in the order in which they are first seen, so
// that an event needs only a number. A site is a call stack: one frame, and the site of that
// frame's caller. The Dictionary also keeps the records that define its entries to the relay.
//
// The Tracker owns it, and the probe's lock guards it.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "client/probe/core/flat_map.h"
#include "client/ring/record.h"

namespace rankmem::probe {

// Appends the TextRecords that carry `text`.
void AppendInPieces(ring::Kind kind, std::string_view text, std::vector<ring::Record>& records);

class Dictionary {
 public:
  static constexpr size_t kMaxTexts = 100'000;
  static constexpr size_t kMaxTextBytes = 1024;
  static constexpr size_t kMaxTotalTextBytes = size_t{8} << 20U;
  static constexpr size_t kMaxSites = 200'000;
  static constexpr size_t kMaxTotalPlacementBytes = size_t{256} << 10U;

  // A longer text is cut. Beyond the limits, a new text is the empty one.
  ring::TextId Text(std::string_view text);
  std::optional<ring::TextId> FindText(std::string_view text) const;

  // Beyond the limit, a new site is its parent.
  ring::SiteId Site(const ring::SiteRecord& site);
  ring::SiteId Site(ring::SiteId parent, ring::FrameKind kind, ring::TextId name) {
    return Site({.frame_kind = kind, .parent = parent, .name = name});
  }
  std::optional<ring::SiteId> FindSite(const ring::SiteRecord& site) const;

  // Returns the site of an annotation that the probe makes itself. The limits do not apply to it.
  ring::SiteId InternalAnnotation(std::string_view name);

  // Adds the rank's placement to the definitions, so that every resync has it too. Of several, the
  // last one counts. Beyond the limit, it does nothing.
  void DefinePlacement(std::string_view json);

  // These return all entries in the order of their ids.
  std::vector<std::string> CopyTexts() const {
    return {text_storage_.begin(), text_storage_.end()};
  }
  std::vector<ring::SiteRecord> CopySites() const;

  size_t sites() const { return sites_.size(); }
  // Returns whether a text or a site has been refused.
  bool overflowed() const { return overflowed_; }
  // Returns the records that define all entries so far. Each comes before any that refers to it.
  const std::vector<ring::Record>& definitions() const { return definitions_; }

 private:
  struct SiteHash {
    size_t operator()(const ring::SiteRecord& site) const;
  };

  ring::TextId AddText(std::string_view text);
  ring::SiteId AddSite(const ring::SiteRecord& site);

  std::deque<std::string> text_storage_;  // what the keys of `texts_` point into
  size_t text_bytes_ = 0;
  size_t placement_bytes_ = 0;
  FlatMap<std::string_view, ring::TextId, std::hash<std::string_view>> texts_;
  FlatMap<ring::SiteRecord, ring::SiteId, SiteHash> sites_;
  std::vector<ring::Record> definitions_;
  bool overflowed_ = false;
};

}  // namespace rankmem::probe
