#pragma once

#include <absl/container/flat_hash_map.h>

#include <memory>
#include <string>

#include "aggregator/model/status_macros.h"
#include "proto/wire/repetition.h"

namespace rankmem {

// Checks and holds each pattern once, since the ranks of a job mostly have the same one.
class PatternPool {
 public:
  absl::StatusOr<std::shared_ptr<const wire::Pattern>> Share(const std::string& bytes) {
    std::weak_ptr<const wire::Pattern>& known = by_hash_[std::hash<std::string>()(bytes)];
    std::shared_ptr<const wire::Pattern> pattern = known.lock();
    if (pattern && pattern->bytes() == bytes) return pattern;
    RANKMEM_ASSIGN_OR_RETURN(pattern, wire::Pattern::Check(bytes));
    known = pattern;
    return pattern;
  }

  // Forgets those that nobody holds.
  void Prune() {
    absl::erase_if(by_hash_, [](const auto& entry) { return entry.second.expired(); });
  }

 private:
  absl::flat_hash_map<size_t, std::weak_ptr<const wire::Pattern>> by_hash_;
};

}  // namespace rankmem
