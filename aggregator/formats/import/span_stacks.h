// A Chrome trace has no call stacks, only spans of time for functions, modules and operators.
// SpanStacks holds the spans of one traced thread, and finds the site that the open spans form at
// any instant. The trace's reader owns one for each traced thread, and uses them all on its own
// thread.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "aggregator/model/site_table.h"

namespace rankmem::import {

class SpanStacks {
 public:
  struct Place {
    SiteId site = 0;
    size_t call = 0;  // equal within one outermost operator or autograd node; 0 outside of any
  };

  // Adds a span, unless it is of a kind that is no frame. The texts must outlive this object.
  void Add(std::string_view category, std::string_view name, int64_t start_ns, int64_t end_ns);

  // Returns the site at `time_ns`. Call this after the last Add, with times that do not decrease.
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
