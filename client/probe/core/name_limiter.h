// A NameLimiter keeps one kind of name from filling the Dictionary. A name that counts the steps,
// such as `step 17`, would make every site new in every step.
//
// Names that differ only in their numbers are a family. A family's members are kept apart (`layer
// 3`, `layer 4`) up to a limit. From then on, new ones all get the family's name (`step #`).
//
// The Tracker and FrameSites own the limiters, and the probe's lock guards them.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>

#include "client/probe/core/dictionary.h"
#include "client/probe/core/growth_limiter.h"

namespace rankmem::probe {

// This name stands for all names beyond a limit.
inline constexpr std::string_view kGeneratedName = "<generated>";

class NameLimiter {
 public:
  explicit NameLimiter(Dictionary& dictionary,
                       GrowthLimiter::Limit family_limit = {.steps = 3, .members = 1024})
      : dictionary_(dictionary), family_limit_(family_limit) {}

  // Returns `name`, or its family's name. It adds nothing to the dictionary.
  std::string Generalize(std::string_view name, uint64_t step);

  // Returns the id of the generalized name. Once new families have turned up in many steps, as they
  // do with random names, any further one is kGeneratedName.
  ring::TextId Intern(std::string_view name, uint64_t step) {
    const std::optional<ring::TextId> known = dictionary_.FindText(name);
    return known ? *known : InternNew(name, step);
  }

 private:
  ring::TextId InternNew(std::string_view name, uint64_t step);

  Dictionary& dictionary_;
  GrowthLimiter::Limit family_limit_;
  std::unordered_map<size_t, GrowthLimiter> families_;  // by the hash of the family's name
  GrowthLimiter new_families_;
};

}  // namespace rankmem::probe
