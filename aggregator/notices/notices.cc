#include "aggregator/notices/notices.h"

#include <absl/container/flat_hash_map.h>
#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "aggregator/model/status_macros.h"
#include "aggregator/model/words.h"
#include "aggregator/store/steps.h"

namespace rankmem::notices {
namespace {

using Ranks = std::span<const store::RankRow>;

// Such as `rank 0` and `ranks 0-3, 7`. Of many scattered ranks it gives only the count.
std::string Named(const std::vector<uint32_t>& numbers) {
  constexpr size_t kMaxLength = 60;
  const std::string ranges = Ranges(numbers);
  if (ranges.size() > kMaxLength) return Count(numbers.size(), "rank");
  return (numbers.size() == 1 ? "rank " : "ranks ") + ranges;
}

std::vector<uint32_t> RanksThat(Ranks ranks, absl::FunctionRef<bool(const store::RankRow&)> test) {
  std::vector<uint32_t> numbers;
  for (const store::RankRow& row : ranks) {
    if (test(row)) numbers.push_back(row.description.rank());
  }
  return numbers;
}

std::vector<uint32_t> RanksThatNeverReported(const store::Attempt& attempt, Ranks ranks) {
  std::vector<uint32_t> numbers;
  auto next = ranks.begin();
  for (uint32_t number = 0; number < attempt.world_size; ++number) {
    if (next != ranks.end() && next->description.rank() == number) {
      ++next;
    } else {
      numbers.push_back(number);
    }
  }
  return numbers;
}

// The stream reached this store only when it was under way, or its oldest steps have been thinned
// out. Thinning spares the highest step, which may be the first, so this looks at the first two.
absl::StatusOr<std::vector<uint32_t>> RanksWithoutFirstSteps(store::Database& db,
                                                             const store::Attempt& attempt,
                                                             Ranks ranks) {
  constexpr uint64_t kFirstSteps = 2;
  absl::flat_hash_map<uint32_t, uint64_t> stored;
  RANKMEM_RETURN_IF_ERROR(store::VisitPeaks(
      db, {.attempt = attempt.id, .last_step = kFirstSteps - 1, .devices = {kCpu, kCpu}},
      [&](const store::PeakRow& peak) { ++stored[peak.rank]; }));
  return RanksThat(ranks, [&](const store::RankRow& row) {
    // Another tool's file begins at whichever step that tool was asked to record.
    return !row.description.has_provenance() &&
           stored[row.description.rank()] < std::min(row.steps, kFirstSteps);
  });
}

bool HasNoEnding(const store::RankRow& row) {
  return row.description.ending() == v1::ENDING_UNSPECIFIED;
}

bool IsConnected(const store::RankRow& row) {
  return HasNoEnding(row) && row.description.end_time_ns() == 0;
}

bool BrokeOff(const store::RankRow& row) { return HasNoEnding(row) && !IsConnected(row); }

bool WasRefused(const store::RankRow& row) {
  return row.description.ending() == v1::ENDING_REFUSED;
}

bool LostEvents(const store::RankRow& row) {
  return row.description.lost_events() > 0 || row.description.has_incomplete_steps();
}

uint64_t EarliestBreak(Ranks ranks) {
  uint64_t step = UINT64_MAX;
  for (const store::RankRow& row : ranks) {
    if (BrokeOff(row)) step = std::min(step, row.steps);
  }
  return step;
}

// A sentence for each cause, or none.
absl::StatusOr<std::vector<std::string>> CausesOfMissingSteps(store::Database& db,
                                                              const store::Attempt& attempt,
                                                              Ranks ranks) {
  std::vector<std::string> causes;
  if (const auto cut = RanksThat(ranks, BrokeOff); !cut.empty()) {
    causes.push_back(fmt::format(
        "The record of {} breaks off {}in step {}: what happened later is not stored, even if the "
        "job ran out of memory. `rankmem import` stores what a relay has kept.",
        Named(cut), cut.size() == 1 ? "" : "at the earliest ", EarliestBreak(ranks)));
  }
  if (const auto refused = RanksThat(ranks, WasRefused); !refused.empty())
    causes.push_back(fmt::format("The aggregator refused the last steps of {}.", Named(refused)));
  if (const auto absent = RanksThatNeverReported(attempt, ranks); !absent.empty())
    causes.push_back(fmt::format("Nothing has arrived from {}.", Named(absent)));
  RANKMEM_ASSIGN_OR_RETURN(const auto late, RanksWithoutFirstSteps(db, attempt, ranks));
  if (!late.empty()) {
    causes.push_back(
        fmt::format("The first steps of {} never arrived, or have been thinned out.", Named(late)));
  }
  if (const auto lossy = RanksThat(ranks, LostEvents); !lossy.empty()) {
    causes.push_back(
        fmt::format("Events of {} were lost; `rankmem steps` marks those steps as "
                    "incomplete.",
                    Named(lossy)));
  }
  return causes;
}

std::string SimulatedOn(const std::string& gpu) {
  return fmt::format(
      "This run is simulated: its GPUs ({}) did not exist, and no kernel ran. Its times are not "
      "those of real hardware.",
      gpu);
}

}  // namespace

absl::StatusOr<v1::Notices> Find(store::Database& db, const store::Attempt& attempt, Ranks ranks) {
  v1::Notices notices;
  // All ranks of an attempt agree on this.
  if (!ranks.empty() && ranks[0].description.has_simulated_gpu())
    notices.set_simulated(SimulatedOn(ranks[0].description.simulated_gpu()));
  RANKMEM_ASSIGN_OR_RETURN(const auto causes, CausesOfMissingSteps(db, attempt, ranks));
  if (!causes.empty())
    notices.set_missing_steps(fmt::format("Steps are missing. {}", fmt::join(causes, " ")));
  if (const auto connected = RanksThat(ranks, IsConnected); !connected.empty()) {
    notices.set_not_ended(fmt::format(
        "No end has arrived from {}: the job is still running, or its last steps are missing.",
        Named(connected)));
  }
  return notices;
}

absl::StatusOr<v1::Notices> Find(store::Database& db, const store::Attempt& attempt) {
  RANKMEM_ASSIGN_OR_RETURN(const auto ranks, store::ReadRanks(db, attempt.id));
  return Find(db, attempt, ranks);
}

v1::Notices Find(const v1::Hello& hello) {
  v1::Notices notices;
  if (!hello.simulated_gpu().empty()) notices.set_simulated(SimulatedOn(hello.simulated_gpu()));
  return notices;
}

std::vector<Notice> List(const v1::Notices& notices) {
  const google::protobuf::Reflection& reflection = *v1::Notices::GetReflection();
  std::vector<const google::protobuf::FieldDescriptor*> fields;
  reflection.ListFields(notices, &fields);
  std::vector<Notice> list;
  list.reserve(fields.size());
  for (const auto* field : fields)
    list.push_back({std::string(field->name()), reflection.GetString(notices, field)});
  return list;
}

std::string Labels(const v1::Notices& notices) {
  std::vector<std::string> labels;
  for (const Notice& notice : List(notices)) {
    if (notice.kind != "not_ended")
      labels.push_back(absl::StrReplaceAll(notice.kind, {{"_", " "}}));
  }
  return fmt::format("{}", fmt::join(labels, ", "));
}

std::string WithLabels(const std::string& name, const v1::Notices& notices) {
  const std::string labels = Labels(notices);
  return labels.empty() ? name : fmt::format("{} ({})", name, labels);
}

}  // namespace rankmem::notices
