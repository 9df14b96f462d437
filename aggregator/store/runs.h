// The tables of runs, attempts, ranks and sites.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "aggregator/model/device.h"
#include "aggregator/model/site_table.h"
#include "aggregator/store/database.h"
#include "rankmem/v1/figures.pb.h"

namespace rankmem::store {

struct Attempt {
  int64_t id = 0;
  int64_t run = 0;
  std::string run_name;
  uint32_t number = 0;
  uint32_t world_size = 0;
  int64_t start_time_ns = 0;
};

struct RankRow {
  int64_t attempt = 0;
  uint64_t stream = 0;
  std::string clock;
  uint64_t sequence = 0;
  uint64_t steps = 0;
  uint64_t cpu_peak_bytes = 0;
  uint64_t gpu_peak_bytes = 0;
  Device gpu_of_peak = kCpu;
  int64_t heard_ns = 0;
  rankmem::v1::Rank description;
};

struct Enrolment {
  Attempt attempt;
  RankRow rank;
};

// Finds a stream's place, or gives it one: in the run's last attempt of the same launch, size and
// simulated GPU if its rank is free there, else in a new attempt.
absl::StatusOr<Enrolment> Enrol(Database& db, const rankmem::v1::Hello& hello, int64_t now_ns);
absl::Status WriteRank(Database& db, const RankRow& rank);

// The attempt `number` of a run; without a number, the latest.
absl::StatusOr<std::optional<Attempt>> FindAttempt(Database& db, const std::string& run,
                                                   std::optional<uint32_t> number);
// The latest attempt of each run, newest first, from the one below the id `before`.
absl::StatusOr<std::vector<Attempt>> LatestAttempts(Database& db, int64_t before, uint32_t limit);
// Likewise, all attempts that have a rank with this `command_id`.
absl::StatusOr<std::vector<Attempt>> AttemptsOfCommand(Database& db, const std::string& command_id,
                                                       int64_t before, uint32_t limit);
// In the order of rank.
absl::StatusOr<std::vector<RankRow>> ReadRanks(Database& db, int64_t attempt);

// Writes the sites from `first` on.
absl::Status WriteSites(Database& db, int64_t run, const SiteTable& sites, SiteId first);
absl::StatusOr<SiteTable> ReadSites(Database& db, int64_t run);

}  // namespace rankmem::store
