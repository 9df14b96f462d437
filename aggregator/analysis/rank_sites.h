// Each rank numbers its sites in the order in which it meets them. RankSites enters those sites in
// the run's SiteTable, and translates the rank's numbers into the run's, so that ranks can be
// compared.
//
// An AllocationTracker owns it, and calls it from one thread at a time.
#pragma once

#include <absl/status/status.h>

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "aggregator/analysis/run_tables.h"
#include "aggregator/model/rank_state.h"

namespace rankmem {

class RankSites {
 public:
  static constexpr size_t kMaxDefinitions = 250'000;  // texts, and likewise sites
  static constexpr size_t kMaxTextBytes = 4096;
  static constexpr size_t kMaxTotalTextBytes = size_t{64} << 20U;
  static constexpr size_t kMaxSitesPerRun = 2'000'000;

  // Files in `library_paths` are not the user's own code.
  RankSites(RunTables& tables, std::vector<std::string> library_paths)
      : tables_(tables), library_paths_(std::move(library_paths)) {}

  // Adds the texts and sites that the batch defines. Precondition: `batch` has passed
  // wire::CheckColumns.
  absl::Status Define(const v1::Batch& batch);
  void Reset(Definitions definitions);
  const Definitions& definitions() const { return defined_; }

  bool IsDefined(uint32_t site) const { return site < defined_.sites.size(); }
  // Returns the run's number for one of the rank's. Precondition: the site is defined.
  SiteId operator[](uint32_t site) const { return defined_.sites[site]; }

 private:
  void Enter(const v1::SiteColumns& rows, SiteTable& table);
  bool IsUserCode(std::string_view file) const;

  RunTables& tables_;
  std::vector<std::string> library_paths_;
  Definitions defined_;
  std::vector<std::optional<bool>> is_user_code_;  // by text, once a site has it as its file
  size_t text_bytes_ = 0;
};

}  // namespace rankmem
