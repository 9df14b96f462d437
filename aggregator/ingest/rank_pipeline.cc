#include "aggregator/ingest/rank_pipeline.h"

#include <algorithm>
#include <utility>

#include "aggregator/categorize/summarize.h"
#include "aggregator/model/status_macros.h"

namespace rankmem {

RankPipeline::RankPipeline(store::Database& db, LiveBoard& board, store::Enrolment enrolment,
                           const v1::Hello& hello, std::shared_ptr<RunSites> sites,
                           std::shared_ptr<ClockOffset> clock)
    : db_(db),
      board_(board),
      attempt_(std::move(enrolment.attempt)),
      row_(std::move(enrolment.rank)),
      enrolled_(row_.description),
      sites_(std::move(sites)),
      clock_(std::move(clock)),
      replay_(
          RankSites(sites_->table, {hello.library_paths().begin(), hello.library_paths().end()})),
      has_steps_(row_.sequence > 0) {
  identity_.set_attempt(attempt_.number);
  identity_.set_rank(rank());
  identity_.set_host(row_.description.host());
  if (row_.description.has_provenance())
    *identity_.mutable_provenance() = row_.description.provenance();
}

void RankPipeline::SetConnected(bool connected, int64_t now_ns) {
  if (!imported()) board_.SetConnected(attempt_, rank(), connected, now_ns);
}

absl::Status RankPipeline::Apply(const v1::Batch& batch, int64_t now_ns) {
  if (batch.sequence() <= row_.sequence) return absl::OkStatus();
  if (ended()) return absl::InvalidArgumentError("a batch came after the stream's last");
  if (replay_.synchronized() && batch.sequence() != row_.sequence + 1) {
    return absl::InvalidArgumentError("a batch is missing before number " +
                                      std::to_string(batch.sequence()));
  }
  if (last_stored_ns_ == 0) last_stored_ns_ = now_ns;
  RANKMEM_RETURN_IF_ERROR(
      replay_.Apply(batch, [&](Segment& segment) { return CloseSegment(segment, now_ns); }));
  // A file has no step after its last boundary.
  open_step_changed_ = replay_.synchronized() && !imported();

  row_.sequence = batch.sequence();
  v1::Rank& description = row_.description;
  description.set_ending(batch.ending());
  description.set_lost_events(enrolled_.lost_events() + replay_.lost_events());
  description.set_unmatched_frees(enrolled_.unmatched_frees() + replay_.unmatched_frees());
  const int64_t last_event_ns = replay_.open_segment().end_ns + clock_->offset_ns();
  const int64_t lag_ns =
      replay_.synchronized() && !ended() ? std::max<int64_t>(now_ns - last_event_ns, 0) : 0;
  if (!imported())
    board_.NoteBatch(attempt_, rank(), batch.events().kinds_size(), description.lost_events(),
                     lag_ns);
  if (ended()) RANKMEM_RETURN_IF_ERROR(StoreOpenStep(now_ns));
  return store::WriteRank(db_, row_);
}

absl::Status RankPipeline::StoreOpenStep(int64_t now_ns) {
  if (!std::exchange(open_step_changed_, false)) return absl::OkStatus();
  // On copies, so that the final figures do not depend on when somebody looked.
  Segment segment = replay_.open_segment();
  StepSummary step = step_;
  sites_->traits.Update();
  Categorizer(categorizer_).Categorize(sites_->traits, segment);
  RANKMEM_RETURN_IF_ERROR(Store(segment, step, /*closed=*/false, now_ns));
  return store::WriteRank(db_, row_);
}

absl::Status RankPipeline::CloseSegment(Segment& segment, int64_t now_ns) {
  sites_->traits.Update();
  categorizer_.Categorize(sites_->traits, segment);
  RANKMEM_RETURN_IF_ERROR(Store(segment, step_, /*closed=*/true, now_ns));
  ++segments_;
  if (segment.ends_step) {
    step_.clear();
    segments_ = 0;
    row_.steps = segment.step + 1;
  }
  return absl::OkStatus();
}

absl::Status RankPipeline::Store(const Segment& segment, StepSummary& step, bool closed,
                                 int64_t now_ns) {
  const int64_t offset_ns = clock_->offset_ns();
  RANKMEM_RETURN_IF_ERROR(MarkLostSteps(segment.step, segment.start_ns + offset_ns));
  RANKMEM_RETURN_IF_ERROR(store::WriteSites(
      db_, attempt_.run, sites_->table, std::exchange(sites_->stored_count, sites_->table.size())));
  const StepSummary latest = Summarize(segment, sites_->traits, identity_, offset_ns);
  Extend(step, latest);

  const store::StepKey key = KeyOf(segment.step);
  RANKMEM_RETURN_IF_ERROR(store::WriteSegment(db_, key, segments_, segment));
  for (const auto& [device, summary] : step) {
    RANKMEM_RETURN_IF_ERROR(store::WriteStep(db_, {key, device, offset_ns, summary.step}));
    RANKMEM_RETURN_IF_ERROR(store::WritePeak(db_, key, device, summary.parts));
    if (summary.step.has_failed_allocation())
      *row_.description.mutable_failed_allocation() = summary.step.failed_allocation();
    uint64_t& peak_bytes = device == kCpu ? row_.cpu_peak_bytes : row_.gpu_peak_bytes;
    peak_bytes = std::max(peak_bytes, summary.step.peak_bytes());
  }
  if (!imported()) board_.NoteSegment(attempt_, rank(), latest, step, closed, now_ns);
  last_stored_ns_ = now_ns;
  return absl::OkStatus();
}

absl::Status RankPipeline::MarkLostSteps(uint64_t up_to, int64_t time_ns) {
  const uint64_t first = std::exchange(row_.steps, up_to);
  if (!std::exchange(has_steps_, true) || up_to - first > kMaxLostSteps) return absl::OkStatus();
  for (uint64_t step = first; step < up_to; ++step) {
    // The first of them may have been stored in part.
    RANKMEM_ASSIGN_OR_RETURN(std::vector<store::StepRow> rows,
                             store::ReadSteps(db_, {attempt_.id, step, step, rank()}));
    if (rows.empty()) {
      v1::Step& summary =
          rows.emplace_back(KeyOf(step), kCpu, clock_->offset_ns(), identity_).summary;
      summary.set_step(step);
      summary.set_device(DeviceName(kCpu));
      summary.mutable_at_peak();
      summary.set_start_time_ns(time_ns);
      summary.set_end_time_ns(time_ns);
    }
    for (store::StepRow& row : rows) {
      row.summary.set_complete(false);
      row.summary.set_finished(true);
      RANKMEM_RETURN_IF_ERROR(store::WriteStep(db_, row));
    }
  }
  return absl::OkStatus();
}

}  // namespace rankmem
