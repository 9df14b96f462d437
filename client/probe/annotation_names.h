#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "client/probe/dictionary.h"

namespace rankmem::probe {

// A name that counts the steps, such as `step 17`, would make every site new in every step. Names
// that differ only in their numbers are kept apart (`layer 3`, `layer 4`) until new ones have
// turned up in three steps, or there are very many; from then on they become one (`step #`).
class AnnotationNames {
 public:
  ring::TextId Intern(std::string_view name, uint64_t step, Dictionary& dictionary);

 private:
  struct Family {
    std::unordered_set<std::string> names;
    uint64_t last_step = UINT64_MAX;
    int steps_with_new_names = 0;
  };

  std::unordered_map<std::string, Family> families_;
};

}  // namespace rankmem::probe
