#include "aggregator/store/repeats.h"

#include <algorithm>

#include "aggregator/model/status_macros.h"
#include "aggregator/store/codec.h"
#include "proto/wire/timing.h"

namespace rankmem::store {
namespace {

absl::Status Damaged() { return absl::DataLossError("the stored times of this step are damaged"); }

}  // namespace

absl::Status WriteOriginal(Database& db, const StepKey& key, const v1::Original& layout) {
  return db.Run("INSERT OR REPLACE INTO originals VALUES (?, ?, ?, ?)",
                {key.attempt, key.rank, key.step, Blob{layout.SerializeAsString()}});
}

absl::Status WriteRepeat(Database& db, const StepKey& key, int64_t start_ns,
                         const rankmem::v1::Timing& timing) {
  return db.Run(
      "INSERT OR REPLACE INTO repeats VALUES (?, ?, ?, ?, ?)",
      {key.attempt, key.step, key.rank, start_ns, Blob{Compress(timing, Content::kNoisy)}});
}

absl::StatusOr<std::optional<Repeat>> ReadRepeat(Database& db, const StepKey& key) {
  std::optional<Repeat> repeat;
  bool sound = true;
  RANKMEM_RETURN_IF_ERROR(db.Each(
      "SELECT o.step, start_ns, timing, layout FROM repeats AS r CROSS JOIN originals AS o "
      "WHERE r.attempt = ?1 AND r.step = ?2 AND r.rank = ?3 AND o.attempt = ?1 AND o.rank = ?3 AND "
      "o.step = (SELECT max(step) FROM originals WHERE attempt = ?1 AND rank = ?3 AND step < ?2)",
      {key.attempt, key.step, key.rank}, [&](Row row) {
        repeat = {{key.attempt, row.Number<uint64_t>(), key.rank}, row.Number()};
        sound =
            Decompress(row.Bytes(), repeat->timing) && repeat->layout.ParseFromString(row.Text());
      }));
  if (!sound) return Damaged();
  return repeat;
}

absl::Status Repeat::Retime(Segment& segment) const {
  const std::optional<int64_t> end_ns = wire::EndOf(timing);
  const auto& unlogged = layout.unlogged_events();
  if (!end_ns || timing.deltas().size() != segment.events.size() + unlogged.size())
    return Damaged();
  segment.start_ns = start_ns;
  segment.end_ns = *end_ns;

  int64_t time_ns = timing.base_time_ns();
  auto event = segment.events.begin();
  auto skipped = unlogged.begin();
  uint32_t position = 0;
  for (const uint64_t delta : wire::DeltasOf(timing)) {
    time_ns += static_cast<int64_t>(delta * std::max(timing.time_unit_ns(), 1U));
    if (skipped != unlogged.end() && *skipped == position) {
      ++skipped;
    } else if (event != segment.events.end()) {
      (event++)->time_ns = time_ns;
    }
    ++position;
  }
  return absl::OkStatus();
}

}  // namespace rankmem::store
