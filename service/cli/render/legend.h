// Legend explains the two categories whose names do not speak for themselves, `autograd_detail` and
// `unknown`. Each view adds the categories that it shows, and the command prints the legend once,
// below them. The report and `rankmem top` take their wording from here too.
//
// It is a plain value, which the function that renders an answer owns. It is not thread-safe.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "aggregator/model/category.h"

namespace rankmem::cli {

// Returns one line, such as `unknown: memory that ...`, or the empty string if the category needs
// no explanation. The line has no newline, and fits into 80 columns.
std::string ExplanationOf(Category category);

class Legend {
 public:
  void Add(Category category) { shown_.insert(category); }
  // Ignores a name that is not a category's.
  void AddByName(std::string_view name);

  // Returns an empty line and the explanations, or the empty string if there is nothing to explain.
  std::string ToString() const;

 private:
  std::set<Category> shown_;
};

}  // namespace rankmem::cli
