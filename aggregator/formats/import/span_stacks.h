#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "aggregator/model/site_table.h"

namespace rankmem::import {

// The spans of one thread of a Chrome trace, and the site that they make up at any instant.
class SpanStacks {
 public:
  struct Place {
    SiteId site = 0;
    size_t call = 0;  // equal within one outermost operator or autograd node; 0 outside of any
  };

  // Ignores the sorts of span that are no frames. The texts must outlive this.
  void Add(std::string_view category, std::string_view name, int64_t start_ns, int64_t end_ns);

  // Call after the last Add, with times that do not decrease.
  Place At(int64_t time_ns, SiteTable& sites);

 private:
  struct Span {
    int64_t start_ns = 0;
    int64_t end_ns = 0;
    Frame frame;
  };

  struct Open {
    size_t span = 0;
    std::optional<Place> place{};  // found when it is first needed
  };

  void Advance(int64_t time_ns);

  std::vector<Span> spans_;
  size_t next_ = 0;
  bool sorted_ = false;
  std::vector<Open> stack_;
};

}  // namespace rankmem::import
