#include "aggregator/ingest/rank_pipeline.h"

#include <algorithm>
#include <utility>

#include "aggregator/categorize/summarize.h"
#include "aggregator/categorize/usage.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/store/repeats.h"
#include "aggregator/store/retention.h"
#include "aggregator/store/streams.h"

namespace rankmem {

RankPipeline::RankPipeline(store::Database& db, LiveBoard& board, store::Enrolment enrolment,
                           const v1::Hello& hello, std::shared_ptr<RunSites> sites,
                           std::shared_ptr<ClockOffset> clock)
    : db_(db),
      board_(board),
      attempt_(std::move(enrolment.attempt)),
      row_(std::move(enrolment.rank)),
      sites_(std::move(sites)),
      clock_(std::move(clock)),
      replay_(
          RankSites(sites_->table, {hello.library_paths().begin(), hello.library_paths().end()})),
      journal_(db, attempt_.id, hello),
      has_steps_(row_.steps > 0) {
  identity_.set_attempt(attempt_.number);
  identity_.set_rank(rank());
  identity_.set_host(row_.description.host());
  if (row_.description.has_provenance())
    *identity_.mutable_provenance() = row_.description.provenance();
}

absl::Status RankPipeline::Resume(PatternPool& patterns) {
  RANKMEM_ASSIGN_OR_RETURN(auto saved, store::ReadStream(db_, row_.stream, sites_->stored_count));
  if (!saved) return absl::OkStatus();
  replay_.Restore(std::move(saved->state.replay));
  categorizer_ = Categorizer(std::move(saved->state.lessons));
  step_ = std::move(saved->state.step);
  segments_ = saved->state.segments;
  repeats_.set_pattern(patterns.Share(saved->state.pattern).value_or(nullptr));
  for (const store::JournalEntry& entry : saved->journal)
    RANKMEM_RETURN_IF_ERROR(Redo(entry, patterns));
  journal_.GoOnFrom(*saved);
  open_step_changed_ = !saved->journal.empty();
  has_steps_ |= replay_.has_open_segment();
  return absl::OkStatus();
}

absl::Status RankPipeline::Redo(const store::JournalEntry& entry, PatternPool& patterns) {
  std::shared_ptr<const wire::Pattern> pattern = repeats_.pattern();
  if (const std::string& bytes = entry.batch.repetition().pattern(); !bytes.empty()) {
    RANKMEM_ASSIGN_OR_RETURN(pattern, patterns.Share(bytes));
  }
  RANKMEM_RETURN_IF_ERROR(repeats_.Apply(
      entry.batch, pattern, [&](Segment& segment) { return CloseSegment(segment, std::nullopt); },
      [](const RepeatedStep&) { return absl::OkStatus(); }));
  if (entry.skipped.steps() > 0) replay_.Skip(entry.skipped);
  repeats_.ForgetOriginal();  // its detail may be gone by now
  return absl::OkStatus();
}

void RankPipeline::SetConnected(bool connected, int64_t now_ns) {
  if (!imported()) board_.SetConnected(attempt_, rank(), connected, now_ns);
}

absl::Status RankPipeline::Apply(const v1::Batch& batch,
                                 const std::shared_ptr<const wire::Pattern>& pattern,
                                 int64_t now_ns) {
  if (batch.sequence() <= row_.sequence) return absl::OkStatus();
  if (ended()) return absl::InvalidArgumentError("a batch came after the stream's last");
  if (batch.sequence() > store::kLastStep)
    return absl::InvalidArgumentError("a batch has an absurd number");
  if (last_stored_ns_ == 0) last_stored_ns_ = now_ns;
  if (row_.sequence > 0 && batch.sequence() != row_.sequence + 1) {
    repeats_.Flush().IgnoreError();
    replay_.NoteMissingBatches();
    journal_.Break();
  }
  const bool new_pattern = batch.has_repetition() && pattern != repeats_.pattern();
  absl::Status status = Follow(batch, pattern, now_ns);
  if (absl::IsInvalidArgument(status)) {
    repeats_.Flush().IgnoreError();
    replay_.NoteMissingBatches();
    row_.description.set_ending(v1::ENDING_REFUSED);
  } else {
    RANKMEM_RETURN_IF_ERROR(status);
    row_.sequence = batch.sequence();
    NoteEnding(batch, now_ns);
  }
  row_.heard_ns = now_ns;
  // A file has no step after its last boundary.
  open_step_changed_ = !imported();
  if (ended()) {
    RANKMEM_RETURN_IF_ERROR(StoreOpenStep(now_ns));
    RANKMEM_RETURN_IF_ERROR(store::ForgetStream(db_, row_.stream));
  } else if (!imported()) {
    RANKMEM_RETURN_IF_ERROR(Remember(batch, new_pattern));
  }
  RANKMEM_RETURN_IF_ERROR(store::WriteRank(db_, row_));
  return status;
}

void RankPipeline::NoteEnding(const v1::Batch& batch, int64_t now_ns) {
  v1::Rank& rank = row_.description;
  if (batch.ending() == v1::ENDING_UNSPECIFIED) return;
  const bool plausible = batch.end_ns() > 0 && batch.end_ns() < INT64_MAX / 2;
  rank.set_ending(batch.ending());
  rank.set_end_time_ns(plausible ? batch.end_ns() + clock_->offset_ns() : now_ns);
  if (batch.has_signal()) rank.set_signal(batch.signal());
}

absl::Status RankPipeline::NoteSilence(int64_t since_ns) {
  if (ended() || row_.description.end_time_ns() == since_ns) return absl::OkStatus();
  row_.description.set_end_time_ns(since_ns);
  return store::WriteRank(db_, row_);
}

absl::Status RankPipeline::Follow(const v1::Batch& batch,
                                  const std::shared_ptr<const wire::Pattern>& pattern,
                                  int64_t now_ns) {
  const Replay::Counts before = replay_.counts();
  RANKMEM_RETURN_IF_ERROR(repeats_.Apply(
      batch, pattern, [&](Segment& segment) { return CloseSegment(segment, now_ns); },
      [&](const RepeatedStep& repeat) { return StoreRepeat(repeat, now_ns); }));
  v1::Rank& totals = row_.description;
  totals.set_lost_events(totals.lost_events() + replay_.counts().lost_events - before.lost_events);
  totals.set_unmatched_frees(totals.unmatched_frees() + replay_.counts().unmatched_frees -
                             before.unmatched_frees);
  if (imported()) return absl::OkStatus();

  const bool goes_on = replay_.following() && batch.ending() == v1::ENDING_UNSPECIFIED;
  const int64_t age_ns = now_ns - clock_->offset_ns() - repeats_.end_ns();
  const size_t events = batch.events().kinds_size() + batch.repetition().timing().deltas().size();
  board_.NoteBatch(attempt_, rank(), events, totals.lost_events(),
                   goes_on ? std::max<int64_t>(age_ns, 0) : 0);
  return absl::OkStatus();
}

absl::Status RankPipeline::Remember(const v1::Batch& batch, bool new_pattern) {
  const std::optional<store::v1::SkippedSteps> skipped = std::exchange(skipped_, std::nullopt);
  // Saving would have to replay what is held back.
  const bool save = repeats_.holds_events() ? !journal_.has_state() : journal_.wants_state();
  if (save || (skipped && !journal_.is_short())) {
    RANKMEM_RETURN_IF_ERROR(SaveState());
    return journal_.Mark(batch.sequence());
  }
  if (skipped) return journal_.Skip(batch, replay_.open_segment().readings, *skipped);
  if (!new_pattern) return journal_.Append(batch, repeats_.holds_events());
  v1::Batch with_pattern = batch;
  with_pattern.mutable_repetition()->set_pattern(repeats_.pattern()->bytes());
  return journal_.Append(with_pattern, /*held=*/false);
}

absl::Status RankPipeline::SaveState() {
  repeats_.Flush().IgnoreError();
  RANKMEM_RETURN_IF_ERROR(StoreSites());
  return journal_.Save({replay_.Save(), categorizer_.lessons(), step_, segments_,
                        repeats_.pattern() ? repeats_.pattern()->bytes() : ""});
}

absl::Status RankPipeline::Suspend(int64_t now_ns) {
  const bool has_journal = open_step_changed_ || !journal_.empty();
  RANKMEM_RETURN_IF_ERROR(StoreOpenStep(now_ns));
  return has_journal && !ended() ? SaveState() : absl::OkStatus();
}

absl::Status RankPipeline::StoreSites() {
  return store::WriteSites(db_, attempt_.run, sites_->table,
                           std::exchange(sites_->stored_count, sites_->table.size()));
}

absl::Status RankPipeline::StoreOpenStep(int64_t now_ns) {
  if (!std::exchange(open_step_changed_, false) || !replay_.has_open_segment())
    return absl::OkStatus();
  repeats_.Flush().IgnoreError();
  repeats_.ForgetOriginal();  // what is stored here has to be replaced
  // On copies, so that the final figures do not depend on when somebody looked.
  Segment segment = replay_.open_segment();
  Categorizer categorizer = categorizer_;
  StepSummary step = step_;
  const StepSummary latest = Analyse(segment, categorizer, step);
  RANKMEM_RETURN_IF_ERROR(Store(segment, step, now_ns));
  board_.NoteSegment(attempt_, rank(), latest, step, /*closed=*/false, now_ns);
  return store::WriteRank(db_, row_);
}

StepSummary RankPipeline::Analyse(Segment& segment, Categorizer& categorizer,
                                  StepSummary& step) const {
  sites_->traits.Update();
  categorizer.Categorize(sites_->traits, segment);
  StepSummary own = Summarize(segment, sites_->traits, identity_, clock_->offset_ns());
  Extend(step, own);
  return own;
}

absl::Status RankPipeline::CloseSegment(Segment& segment, std::optional<int64_t> now_ns) {
  const StepSummary latest = Analyse(segment, categorizer_, step_);
  if (now_ns) {
    RANKMEM_RETURN_IF_ERROR(Store(segment, step_, *now_ns));
    if (!imported()) board_.NoteSegment(attempt_, rank(), latest, step_, /*closed=*/true, *now_ns);
    if (segment.ends_step) row_.steps = segment.step + 1;
  }
  ++segments_;
  if (segment.ends_step) {
    last_step_ = std::exchange(step_, {});
    for (auto& [device, summary] : last_step_) summary.parts = std::vector<PeakPart>();
    segments_ = 0;
  }
  return absl::OkStatus();
}

absl::Status RankPipeline::Store(const Segment& segment, const StepSummary& step, int64_t now_ns) {
  const int64_t offset_ns = clock_->offset_ns();
  RANKMEM_RETURN_IF_ERROR(MarkLostSteps(segment.step, segment.start_ns + offset_ns));
  RANKMEM_RETURN_IF_ERROR(StoreSites());
  const store::StepKey key = KeyOf(segment.step);
  RANKMEM_RETURN_IF_ERROR(store::WriteSegment(db_, key, segments_, segment));
  if (!segment.complete) row_.description.set_has_incomplete_steps(true);
  bool notable = segment.traced;
  for (const auto& [device, summary] : step) {
    RANKMEM_RETURN_IF_ERROR(store::WriteStep(db_, {key, device, offset_ns, summary.step}));
    RANKMEM_RETURN_IF_ERROR(store::WritePeak(db_, key, device, summary.parts));
    if (summary.step.has_failed_allocation())
      *row_.description.mutable_failed_allocation() = summary.step.failed_allocation();
    uint64_t& peak_bytes = device == kCpu ? row_.cpu_peak_bytes : row_.gpu_peak_bytes;
    notable |= summary.step.peak_bytes() > peak_bytes || summary.step.has_failed_allocation();
    if (device != kCpu && summary.step.peak_bytes() > peak_bytes) row_.gpu_of_peak = device;
    peak_bytes = std::max(peak_bytes, summary.step.peak_bytes());
  }
  last_stored_ns_ = now_ns;
  return notable ? store::MarkNotable(db_, attempt_.id, segment.step, segment.traced)
                 : absl::OkStatus();
}

absl::Status RankPipeline::StoreRepeat(const RepeatedStep& repeat, int64_t now_ns) {
  if (std::exchange(stored_original_, repeat.original) != repeat.original)
    RANKMEM_RETURN_IF_ERROR(store::WriteOriginal(db_, KeyOf(repeat.original), repeat.layout));
  RANKMEM_RETURN_IF_ERROR(
      store::WriteRepeat(db_, KeyOf(repeat.step), repeat.start_ns, repeat.timing));

  const int64_t offset_ns = clock_->offset_ns();
  for (auto& [device, summary] : last_step_) {
    v1::Step& step = summary.step;
    step.set_step(repeat.step);
    step.set_start_time_ns(repeat.start_ns + offset_ns);
    step.set_peak_time_ns(repeat.TimeAfter(summary.events_to_peak) + offset_ns);
    step.set_end_time_ns(repeat.skipped.end_ns() + offset_ns);
    step.clear_host_usage();
    step.clear_gpu_usage();
    AddUsage(replay_.open_segment(), device, step);
    RANKMEM_RETURN_IF_ERROR(store::WriteStep(db_, {KeyOf(repeat.step), device, offset_ns, step}));
  }
  if (!imported())
    board_.NoteSegment(attempt_, rank(), last_step_, last_step_, /*closed=*/true, now_ns);
  row_.steps = repeat.step + 1;
  last_stored_ns_ = now_ns;
  skipped_ = repeat.skipped;
  return absl::OkStatus();
}

absl::Status RankPipeline::MarkLostSteps(uint64_t up_to, int64_t time_ns) {
  const uint64_t first = std::exchange(row_.steps, up_to);
  if (!std::exchange(has_steps_, true)) return absl::OkStatus();
  if (up_to > first) row_.description.set_has_incomplete_steps(true);
  if (up_to - first > kMaxLostSteps) return absl::OkStatus();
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
      summary.mutable_at_end();
      summary.mutable_phase_peaks();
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
