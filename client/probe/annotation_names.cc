#include "client/probe/annotation_names.h"

#include <utility>

namespace rankmem::probe {
namespace {

constexpr int kMaxStepsWithNewNames = 3;
constexpr size_t kMaxNamesPerFamily = 1024;
constexpr size_t kMaxFamilies = 4096;

std::string WithoutNumbers(std::string_view name) {
  std::string pattern;
  for (const char c : name) {
    const bool digit = c >= '0' && c <= '9';
    if (!digit) pattern += c;
    if (digit && !pattern.ends_with('#')) pattern += '#';
  }
  return pattern;
}

}  // namespace

ring::TextId AnnotationNames::Intern(std::string_view name, uint64_t step, Dictionary& dictionary) {
  if (name.find_first_of("0123456789") == std::string_view::npos) return dictionary.Text(name);
  const std::string pattern = WithoutNumbers(name);
  if (families_.size() >= kMaxFamilies && !families_.contains(pattern)) {
    return dictionary.Text(pattern);
  }
  Family& family = families_[pattern];
  if (!family.names.contains(std::string(name))) {
    if (std::exchange(family.last_step, step) != step &&
        family.steps_with_new_names <= kMaxStepsWithNewNames) {
      ++family.steps_with_new_names;
    }
    if (family.steps_with_new_names > kMaxStepsWithNewNames ||
        family.names.size() >= kMaxNamesPerFamily) {
      return dictionary.Text(pattern);
    }
    family.names.emplace(name);
  }
  return dictionary.Text(name);
}

}  // namespace rankmem::probe
