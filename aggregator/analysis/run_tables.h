// RunTables holds what the ranks of one run have in common: their sites, the traits of those sites,
// and the patterns of their repeating steps.
//
// The streams of a run own it together. It is thread-safe, so that ranks can be analysed at the
// same time. Reading a site or its traits takes no lock.
#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>
#include <absl/status/statusor.h>

#include <memory>
#include <string>

#include "aggregator/model/mutex.h"
#include "aggregator/model/site_table.h"
#include "aggregator/rules/site_traits.h"
#include "proto/wire/pattern.h"

namespace rankmem {

class RunTables {
 public:
  explicit RunTables(SiteTable known_sites = {});
  RunTables(const RunTables&) = delete;
  RunTables& operator=(const RunTables&) = delete;

  // Lets `add` enter sites in the table, which no other thread changes meanwhile.
  void AddSites(absl::FunctionRef<void(SiteTable&)> add);
  const SiteTable& sites() const { return sites_; }
  const SiteTraitsTable& traits() const { return traits_; }

  // Checks and holds each pattern once, since the ranks of a job mostly have the same one.
  absl::StatusOr<std::shared_ptr<const wire::Pattern>> SharePattern(const std::string& bytes);

 private:
  Mutex mutex_;
  SiteTable sites_;
  SiteTraitsTable traits_{sites_};
  absl::flat_hash_map<size_t, std::weak_ptr<const wire::Pattern>> patterns_by_hash_
      ABSL_GUARDED_BY(mutex_);
};

}  // namespace rankmem
