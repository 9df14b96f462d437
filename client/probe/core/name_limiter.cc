#include "client/probe/core/name_limiter.h"

#include <algorithm>
#include <functional>

namespace rankmem::probe {
namespace {

constexpr size_t kMaxFamilies = 4096;
constexpr GrowthLimiter::Limit kNewFamiliesLimit{.steps = 64};

bool IsDigit(char c) { return c >= '0' && c <= '9'; }
bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Puts `#` for each number. A whole word in hexadecimal, such as an address or a hash, is one too.
std::string FamilyOf(std::string_view name) {
  std::string family;
  while (!name.empty()) {
    const auto* end =
        std::ranges::find_if_not(name, [](char c) { return IsDigit(c) || IsLetter(c); });
    const std::string_view word = name.substr(0, std::max<size_t>(end - name.begin(), 1));
    const bool is_number = std::ranges::any_of(word, IsDigit) &&
                           word.find_first_not_of("0123456789abcdefx") == std::string_view::npos;
    for (const char c : word) {
      if (!is_number && !IsDigit(c)) {
        family += c;
      } else if (!family.ends_with('#')) {
        family += '#';
      }
    }
    name.remove_prefix(word.size());
  }
  return family;
}

size_t HashOf(const std::string& family) { return std::hash<std::string>()(family); }

}  // namespace

std::string NameLimiter::Generalize(std::string_view name, uint64_t step) {
  if (dictionary_.FindText(name)) return std::string(name);
  std::string family = FamilyOf(name);
  const size_t hash = HashOf(family);
  const bool has_room = families_.size() < kMaxFamilies || families_.contains(hash);
  if (family == name || !has_room || families_[hash].Add(step, family_limit_))
    return std::string(name);
  return family;
}

ring::TextId NameLimiter::InternNew(std::string_view name, uint64_t step) {
  if (!families_.contains(HashOf(FamilyOf(name))) && !new_families_.Add(step, kNewFamiliesLimit))
    return dictionary_.Text(kGeneratedName);
  return dictionary_.Text(Generalize(name, step));
}

}  // namespace rankmem::probe
