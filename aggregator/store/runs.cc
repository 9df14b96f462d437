#include "aggregator/store/runs.h"

#include <fmt/format.h>

#include "aggregator/model/status_macros.h"

#define SELECT_ATTEMPTS                                                             \
  "SELECT attempts.id, run, name, number, world_size, start_time_ns FROM attempts " \
  "JOIN runs ON runs.id = run "
#define SELECT_RANKS                                                                              \
  "SELECT attempt, stream, clock, sequence, steps, cpu_peak_bytes, gpu_peak_bytes, gpu_of_peak, " \
  "heard_ns, description FROM ranks "

namespace rankmem::store {
namespace {

using Parameters = std::initializer_list<Parameter>;

absl::StatusOr<std::vector<Attempt>> SelectAttempts(Database& db, const char* sql,
                                                    Parameters parameters) {
  std::vector<Attempt> attempts;
  RANKMEM_RETURN_IF_ERROR(db.Each(sql, parameters, [&](Row row) {
    attempts.push_back({row.Number(), row.Number(), row.Text(), row.Number<uint32_t>(),
                        row.Number<uint32_t>(), row.Number()});
  }));
  return attempts;
}

absl::StatusOr<std::vector<RankRow>> SelectRanks(Database& db, const char* sql,
                                                 Parameters parameters) {
  std::vector<RankRow> ranks;
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(db.Each(sql, parameters, [&](Row row) {
    ranks.push_back({row.Number(),
                     row.Number<uint64_t>(),
                     row.Text(),
                     row.Number<uint64_t>(),
                     row.Number<uint64_t>(),
                     row.Number<uint64_t>(),
                     row.Number<uint64_t>(),
                     row.Number<Device>(),
                     row.Number(),
                     {}});
    sound &= ranks.back().description.ParseFromString(row.Text());
  }));
  if (!sound) return absl::DataLossError("the stored description of a rank is damaged");
  return ranks;
}

// A simulated rank must not fill a free place in a real job's attempt, nor a real one in its.
std::string LaunchOf(const rankmem::v1::Hello& hello) {
  if (hello.simulated_gpu().empty()) return hello.launch();
  return fmt::format("{}/simulated/{}", hello.launch(), hello.simulated_gpu());
}

absl::StatusOr<int64_t> ChooseAttempt(Database& db, const rankmem::v1::Hello& hello,
                                      int64_t now_ns) {
  RANKMEM_RETURN_IF_ERROR(db.Run("INSERT OR IGNORE INTO runs (name) VALUES (?)", {hello.run()}));
  RANKMEM_ASSIGN_OR_RETURN(const int64_t run,
                           db.Number("SELECT id FROM runs WHERE name = ?", {hello.run()}));
  const std::string launch = LaunchOf(hello);
  RANKMEM_ASSIGN_OR_RETURN(
      const int64_t last,
      db.Number("SELECT max(id) FROM attempts WHERE run = ? AND launch = ? AND world_size = ?",
                {run, launch, hello.world_size()}));
  RANKMEM_ASSIGN_OR_RETURN(
      const int64_t taken,
      db.Number("SELECT count(*) FROM ranks WHERE attempt = ? AND rank = ?", {last, hello.rank()}));
  if (last != 0 && taken == 0) return last;
  return db.Number(
      "INSERT INTO attempts (run, number, launch, world_size, start_time_ns) "
      "SELECT ?1, coalesce(max(number) + 1, 0), ?2, ?3, ?4 FROM attempts WHERE run = ?1 "
      "RETURNING id",
      {run, launch, hello.world_size(), now_ns});
}

absl::StatusOr<RankRow> FindOrAddRank(Database& db, const rankmem::v1::Hello& hello,
                                      int64_t now_ns) {
  RANKMEM_ASSIGN_OR_RETURN(const std::vector<RankRow> known,
                           SelectRanks(db, SELECT_RANKS "WHERE stream = ?", {hello.stream_id()}));
  if (!known.empty()) return known[0];
  RankRow rank;
  RANKMEM_ASSIGN_OR_RETURN(rank.attempt, ChooseAttempt(db, hello, now_ns));
  rank.heard_ns = now_ns;
  rank.stream = hello.stream_id();
  rank.clock = hello.clock_id().empty() ? std::to_string(hello.stream_id()) : hello.clock_id();
  rank.description.set_rank(hello.rank());
  rank.description.set_host(hello.host());
  rank.description.set_pid(hello.pid());
  rank.description.set_late_start(hello.late_start());
  if (!hello.simulated_gpu().empty()) rank.description.set_simulated_gpu(hello.simulated_gpu());
  if (!hello.command_id().empty()) rank.description.set_command_id(hello.command_id());
  if (hello.has_provenance()) *rank.description.mutable_provenance() = hello.provenance();
  RANKMEM_RETURN_IF_ERROR(WriteRank(db, rank));
  return rank;
}

}  // namespace

absl::StatusOr<Enrolment> Enrol(Database& db, const rankmem::v1::Hello& hello, int64_t now_ns) {
  RANKMEM_ASSIGN_OR_RETURN(RankRow rank, FindOrAddRank(db, hello, now_ns));
  RANKMEM_ASSIGN_OR_RETURN(
      const std::vector<Attempt> attempts,
      SelectAttempts(db, SELECT_ATTEMPTS "WHERE attempts.id = ?", {rank.attempt}));
  if (attempts.empty() || attempts[0].run_name != hello.run() ||
      rank.description.rank() != hello.rank()) {
    return absl::InvalidArgumentError(
        fmt::format("stream {} belongs to another rank", hello.stream_id()));
  }
  return Enrolment{attempts[0], std::move(rank)};
}

absl::Status WriteRank(Database& db, const RankRow& rank) {
  return db.Run(
      "INSERT INTO ranks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11) ON CONFLICT "
      "(attempt, rank) DO UPDATE SET "
      "(sequence, steps, cpu_peak_bytes, gpu_peak_bytes, gpu_of_peak, heard_ns, description) = "
      "(?5, ?6, ?7, ?8, ?9, ?10, ?11)",
      {rank.attempt, rank.description.rank(), rank.stream, rank.clock, rank.sequence, rank.steps,
       rank.cpu_peak_bytes, rank.gpu_peak_bytes, rank.gpu_of_peak, rank.heard_ns,
       Blob{rank.description.SerializeAsString()}});
}

absl::StatusOr<std::optional<Attempt>> FindAttempt(Database& db, const std::string& run,
                                                   std::optional<uint32_t> number) {
  RANKMEM_ASSIGN_OR_RETURN(
      const std::vector<Attempt> attempts,
      SelectAttempts(db,
                     SELECT_ATTEMPTS
                     "WHERE name = ? AND number BETWEEN ? AND ? ORDER BY number DESC LIMIT 1",
                     {run, number.value_or(0), number.value_or(UINT32_MAX)}));
  return attempts.empty() ? std::nullopt : std::optional(attempts[0]);
}

absl::StatusOr<std::vector<Attempt>> LatestAttempts(Database& db, int64_t before, uint32_t limit) {
  return SelectAttempts(db,
                        SELECT_ATTEMPTS
                        "WHERE attempts.id IN (SELECT max(id) FROM attempts GROUP BY run) "
                        "AND attempts.id < ? ORDER BY attempts.id DESC LIMIT ?",
                        {before, limit});
}

absl::StatusOr<std::vector<Attempt>> AttemptsOfCommand(Database& db, const std::string& command_id,
                                                       int64_t before, uint32_t limit) {
  // A description that has the id contains the bytes of a description that has nothing else.
  rankmem::v1::Rank only_id;
  only_id.set_command_id(command_id);
  return SelectAttempts(
      db,
      SELECT_ATTEMPTS
      "WHERE attempts.id IN (SELECT attempt FROM ranks WHERE instr(description, ?) > 0) "
      "AND attempts.id < ? ORDER BY attempts.id DESC LIMIT ?",
      {Blob{only_id.SerializeAsString()}, before, limit});
}

absl::StatusOr<std::vector<RankRow>> ReadRanks(Database& db, int64_t attempt) {
  return SelectRanks(db, SELECT_RANKS "WHERE attempt = ? ORDER BY rank", {attempt});
}

absl::Status WriteSites(Database& db, int64_t run, const SiteTable& sites, SiteId first) {
  for (SiteId site = first; site < sites.size(); ++site) {
    const Frame& frame = sites[site];
    RANKMEM_RETURN_IF_ERROR(
        db.Run("INSERT INTO sites VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
               {run, site, frame.parent, static_cast<int>(frame.kind), frame.name, frame.file,
                frame.line, frame.column, frame.user_code}));
  }
  return absl::OkStatus();
}

absl::StatusOr<SiteTable> ReadSites(Database& db, int64_t run) {
  SiteTable sites;
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(
      db.Each("SELECT id, parent, kind, name, file, line, end_column, user_code FROM sites "
              "WHERE run = ? ORDER BY id",
              {run}, [&](Row row) {
                const auto id = row.Number<SiteId>();
                const Frame frame{row.Number<SiteId>(),
                                  row.Number<rankmem::v1::FrameKind>(),
                                  row.Bytes(),
                                  row.Bytes(),
                                  row.Number<uint32_t>(),
                                  row.Number<uint32_t>(),
                                  row.Number<bool>()};
                sound = sound && frame.parent < sites.size() && sites.Intern(frame) == id;
              }));
  if (!sound) return absl::DataLossError("the stored sites of this run are damaged");
  return sites;
}

}  // namespace rankmem::store
