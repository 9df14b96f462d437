#include "service/cli/render/legend.h"

namespace rankmem::cli {

std::string ExplanationOf(Category category) {
  const std::string name(NameOf(category));
  if (category == Category::kAutogradDetail)
    return name + ": intermediate results of backward, such as activation gradients.";
  if (category == Category::kUnknown)
    return name + ": memory that fits no other category, such as an EMA in plain tensors.";
  return "";
}

void Legend::AddByName(std::string_view name) {
  for (const Category category : kCategories) {
    if (NameOf(category) == name) Add(category);
  }
}

std::string Legend::ToString() const {
  std::string text;
  for (const Category category : shown_) {
    if (const std::string line = ExplanationOf(category); !line.empty()) text += line + "\n";
  }
  return text.empty() ? "" : "\n" + text;
}

}  // namespace rankmem::cli
