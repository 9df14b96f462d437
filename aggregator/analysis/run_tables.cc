#include "aggregator/analysis/run_tables.h"

#include <utility>

#include "aggregator/model/status_macros.h"

namespace rankmem {

RunTables::RunTables(SiteTable known_sites) : sites_(std::move(known_sites)) { traits_.Update(); }

void RunTables::AddSites(absl::FunctionRef<void(SiteTable&)> add) {
  const MutexLock lock(mutex_);
  add(sites_);
  traits_.Update();
}

absl::StatusOr<std::shared_ptr<const wire::Pattern>> RunTables::SharePattern(
    const std::string& bytes) {
  const size_t hash = std::hash<std::string>()(bytes);
  const MutexLock lock(mutex_);
  std::shared_ptr<const wire::Pattern> pattern = patterns_by_hash_[hash].lock();
  if (pattern && pattern->bytes() == bytes) return pattern;
  absl::erase_if(patterns_by_hash_, [](const auto& entry) { return entry.second.expired(); });
  RANKMEM_ASSIGN_OR_RETURN(pattern, wire::Pattern::Check(bytes));
  patterns_by_hash_[hash] = pattern;
  return pattern;
}

}  // namespace rankmem
