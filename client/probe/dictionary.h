#pragma once

#include <c10/util/flat_hash_map.h>

#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "client/ring/record.h"

namespace rankmem::probe {

// Numbers texts and sites in the order in which they are first seen.
class Dictionary {
 public:
  static constexpr size_t kMaxTexts = 100'000;
  static constexpr size_t kMaxTextBytes = 1024;
  static constexpr size_t kMaxSites = 200'000;

  // A longer text is cut. Beyond the limit, a new text is the empty one.
  ring::TextId Text(std::string_view text);

  // Beyond the limit, a new site is its parent.
  ring::SiteId Site(const ring::SiteRecord& site);
  ring::SiteId Site(ring::SiteId parent, ring::FrameKind kind, ring::TextId name) {
    return Site({.frame_kind = kind, .parent = parent, .name = name});
  }

  // Every definition so far, each before its first use.
  const std::vector<ring::Record>& definitions() const { return definitions_; }

 private:
  struct SiteHash {
    size_t operator()(const ring::SiteRecord& site) const;
  };

  std::deque<std::string> text_storage_;  // what the keys of `texts_` point into
  ska::flat_hash_map<std::string_view, ring::TextId> texts_;
  ska::flat_hash_map<ring::SiteRecord, ring::SiteId, SiteHash> sites_;
  std::vector<ring::Record> definitions_;
};

}  // namespace rankmem::probe
