#include "aggregator/ingest/rank_stream.h"

#include <spdlog/spdlog.h>

#include <algorithm>

#include "aggregator/model/status_macros.h"

namespace rankmem {

RankStream::RankStream(history::Writer& history, LiveRuns& live, history::Registration registration,
                       const v1::Hello& hello, std::shared_ptr<ConnectedRun> run,
                       std::shared_ptr<ClockOffset> clock)
    : history_(history),
      live_(live),
      attempt_(std::move(registration.attempt)),
      record_(std::move(registration.rank)),
      run_(std::move(run)),
      clock_(std::move(clock)),
      library_paths_(hello.library_paths().begin(), hello.library_paths().end()),
      journal_(history, attempt_.id, hello),
      has_steps_(record_.steps > 0) {}

v1::Step RankStream::Identity() const {
  v1::Step identity;
  identity.set_attempt(attempt_.number);
  identity.set_rank(rank());
  identity.set_host(record_.description.host());
  if (imported()) *identity.mutable_provenance() = record_.description.provenance();
  return identity;
}

std::unique_ptr<RankAnalyzer> RankStream::NewAnalyzer() const {
  return std::make_unique<RankAnalyzer>(run_->tables, Identity(), library_paths_);
}

absl::Status RankStream::Resume() {
  if (!imported()) {
    live_.SetSimulated(attempt_, record_.description.has_simulated_gpu());
    if (record_.sequence > 0) {
      live_.NoteOldPeak(attempt_, rank(), kCpu, record_.cpu_peak_bytes);
      live_.NoteOldPeak(attempt_, rank(), record_.gpu_of_peak, record_.gpu_peak_bytes);
    }
  }
  absl::Status status = RestoreState();
  // The analyzer refuses a damaged entry of the journal as it would a rank's malformed batch.
  if (!absl::IsDataLoss(status) && !absl::IsInvalidArgument(status)) return status;
  spdlog::warn("rank {} of run {:?} loses its unfinished step: {}", rank(), attempt_.run_name,
               std::string(status.message()));
  return DropState();
}

absl::Status RankStream::RestoreState() {
  RANKMEM_ASSIGN_OR_RETURN(auto saved, history_.ReadStream(record_, run_->stored_sites));
  if (!saved) return absl::OkStatus();
  const bool has_entries = !saved->journal.empty();
  const uint64_t last = has_entries ? saved->journal.back().batch.sequence() : record_.sequence;
  if (last != record_.sequence) {
    // Either number may be the damaged one. With too high a one, new batches pass for duplicates.
    record_.sequence = std::min(record_.sequence, last);
    return absl::DataLossError("the journal does not end with the rank's last batch");
  }
  RANKMEM_RETURN_IF_ERROR(journal_.Resume(*std::move(saved), *analyzer_));
  if (analyzer_->has_begun() && analyzer_->step_in_progress() < record_.steps)
    return absl::DataLossError("the journal ends before the rank's last step");
  changed_since_preview_ = has_entries;
  has_steps_ |= analyzer_->has_begun();
  return absl::OkStatus();
}

absl::Status RankStream::DropState() {
  analyzer_ = NewAnalyzer();
  has_steps_ = true;
  record_.description.set_has_incomplete_steps(true);
  RANKMEM_RETURN_IF_ERROR(history_.ForgetStream(record_.stream));
  return history_.WriteRank(record_);
}

absl::Status RankStream::Apply(const v1::Batch& batch, ConnectionContext& connection,
                               int64_t now_ns) {
  if (batch.sequence() <= record_.sequence) return analyzer_->NoteDuplicate(batch, connection);
  if (ended()) return absl::InvalidArgumentError("a batch came after the stream's last");
  if (batch.sequence() > history::kLastStep)
    return absl::InvalidArgumentError("a batch has an absurd number");
  if (last_stored_ns_ == 0) last_stored_ns_ = now_ns;
  if (record_.sequence > 0 && batch.sequence() != record_.sequence + 1) {
    analyzer_->NoteMissingBatches();
    journal_.NoteGap();
  }
  absl::Status status = Analyse(batch, connection, now_ns);
  if (absl::IsInvalidArgument(status)) {
    analyzer_->NoteMissingBatches();
    record_.description.set_ending(v1::ENDING_REFUSED);
  } else {
    RANKMEM_RETURN_IF_ERROR(status);
    record_.sequence = batch.sequence();
    NoteEnding(batch, now_ns);
  }
  record_.heard_ns = now_ns;
  changed_since_preview_ = !imported();  // A file has no step after its last boundary.
  if (ended()) {
    RANKMEM_RETURN_IF_ERROR(StorePreview(now_ns));
    RANKMEM_RETURN_IF_ERROR(history_.ForgetStream(record_.stream));
  } else if (!imported()) {
    RANKMEM_RETURN_IF_ERROR(StoreSites());
    RANKMEM_RETURN_IF_ERROR(journal_.Record(batch, *analyzer_));
  }
  RANKMEM_RETURN_IF_ERROR(history_.WriteRank(record_));
  return status;
}

absl::Status RankStream::Analyse(const v1::Batch& batch, ConnectionContext& connection,
                                 int64_t now_ns) {
  const AllocationTracker::Counts before = analyzer_->counts();
  RANKMEM_RETURN_IF_ERROR(analyzer_->Apply(
      batch, connection, clock_->offset_ns(),
      [&](const AnalysedStep& step) { return HandOn(step, /*is_preview=*/false, now_ns); }));
  const AllocationTracker::Counts after = analyzer_->counts();
  v1::Rank& totals = record_.description;
  totals.set_lost_events(totals.lost_events() + after.lost_events - before.lost_events);
  totals.set_unmatched_frees(totals.unmatched_frees() + after.unmatched_frees -
                             before.unmatched_frees);
  if (imported()) return absl::OkStatus();

  const bool goes_on = analyzer_->in_sync() && batch.ending() == v1::ENDING_UNSPECIFIED;
  const int64_t age_ns = now_ns - clock_->offset_ns() - analyzer_->latest_event_ns();
  live_.NoteBatch(attempt_, rank(), wire::CountEvents(batch), totals.lost_events(),
                  goes_on ? std::max<int64_t>(age_ns, 0) : 0);
  return absl::OkStatus();
}

void RankStream::NoteEnding(const v1::Batch& batch, int64_t now_ns) {
  v1::Rank& rank = record_.description;
  if (batch.ending() == v1::ENDING_UNSPECIFIED) return;
  const bool plausible = batch.end_ns() > 0 && batch.end_ns() < INT64_MAX / 2;
  rank.set_ending(batch.ending());
  rank.set_end_time_ns(plausible ? batch.end_ns() + clock_->offset_ns() : now_ns);
  if (batch.has_signal()) rank.set_signal(batch.signal());
}

absl::Status RankStream::Tick(int64_t now_ns) {
  const int64_t interval_ns =
      std::min(analyzer_->ExpectedDurationNs() + kPreviewIntervalNs, kRepeatPreviewIntervalNs);
  if (analyzer_->is_between_steps() || now_ns - last_stored_ns_ < interval_ns)
    return absl::OkStatus();
  return StorePreview(now_ns);
}

absl::Status RankStream::Suspend(int64_t now_ns) {
  const bool has_journal = changed_since_preview_ || !journal_.empty();
  RANKMEM_RETURN_IF_ERROR(StorePreview(now_ns));
  if (!has_journal || ended()) return absl::OkStatus();
  RANKMEM_RETURN_IF_ERROR(StoreSites());
  return journal_.SaveState(*analyzer_);
}

absl::Status RankStream::NoteSilence(int64_t since_ns) {
  if (ended() || record_.description.end_time_ns() == since_ns) return absl::OkStatus();
  record_.description.set_end_time_ns(since_ns);
  return history_.WriteRank(record_);
}

void RankStream::SetConnected(bool connected, int64_t now_ns) {
  if (!imported()) live_.SetConnected(attempt_, rank(), connected, now_ns);
}

absl::Status RankStream::StorePreview(int64_t now_ns) {
  if (!std::exchange(changed_since_preview_, false)) return absl::OkStatus();
  RANKMEM_RETURN_IF_ERROR(analyzer_->Preview(clock_->offset_ns(), [&](const AnalysedStep& step) {
    return HandOn(step, /*is_preview=*/true, now_ns);
  }));
  return history_.WriteRank(record_);
}

absl::Status RankStream::StoreSites() {
  const SiteTable& sites = run_->tables.sites;
  return history_.WriteSites(attempt_.run, sites, std::exchange(run_->stored_sites, sites.size()));
}

absl::Status RankStream::HandOn(const AnalysedStep& step, bool is_preview, int64_t now_ns) {
  RANKMEM_RETURN_IF_ERROR(MarkLostSteps(step.number, step.latest.at(kCpu).step.start_time_ns()));
  RANKMEM_RETURN_IF_ERROR(StoreSites());
  RANKMEM_RETURN_IF_ERROR(history_.WriteStep(attempt_.id, rank(), step));
  if (UpdateRecord(step) || step.traced())
    RANKMEM_RETURN_IF_ERROR(history_.MarkNotable(attempt_.id, step.number, step.traced()));
  if (!imported()) live_.NoteStep(attempt_, rank(), step, is_preview, now_ns);
  last_stored_ns_ = now_ns;
  return absl::OkStatus();
}

bool RankStream::UpdateRecord(const AnalysedStep& step) {
  if (step.finished()) record_.steps = step.number + 1;
  if (step.lost_events) record_.description.set_has_incomplete_steps(true);
  bool notable = false;
  for (const auto& [device, summary] : step.summary) {
    if (summary.step.has_failed_allocation()) {
      *record_.description.mutable_failed_allocation() = summary.step.failed_allocation();
      notable = true;
    }
    uint64_t& peak_bytes = device == kCpu ? record_.cpu_peak_bytes : record_.gpu_peak_bytes;
    if (summary.step.peak_bytes() > peak_bytes) {
      peak_bytes = summary.step.peak_bytes();
      if (device != kCpu) record_.gpu_of_peak = device;
      notable = true;
    }
  }
  return notable;
}

absl::Status RankStream::MarkLostSteps(uint64_t up_to, int64_t time_ns) {
  const uint64_t first = std::exchange(record_.steps, up_to);
  if (!std::exchange(has_steps_, true)) return absl::OkStatus();
  if (up_to > first) record_.description.set_has_incomplete_steps(true);
  if (up_to - first > kMaxLostSteps) return absl::OkStatus();
  for (uint64_t step = first; step < up_to; ++step) {
    // The first of them may have been stored in part. If that part is damaged, it is replaced.
    auto stored = history_.ReadSteps({attempt_.id, step, step, rank()});
    if (absl::IsDataLoss(stored.status())) stored.emplace();
    RANKMEM_ASSIGN_OR_RETURN(std::vector<history::StepRecord> records, std::move(stored));
    if (records.empty()) {
      records.push_back({{attempt_.id, step, rank()}, kCpu, clock_->offset_ns(), Identity()});
      v1::Step& summary = records.back().summary;
      summary.set_step(step);
      summary.set_device(DeviceName(kCpu));
      summary.mutable_at_peak();
      summary.mutable_at_end();
      summary.mutable_phase_peaks();
      summary.set_start_time_ns(time_ns);
      summary.set_end_time_ns(time_ns);
    }
    for (history::StepRecord& record : records) {
      record.summary.set_complete(false);
      record.summary.set_finished(true);
      RANKMEM_RETURN_IF_ERROR(history_.WriteSummary(record));
    }
  }
  return absl::OkStatus();
}

}  // namespace rankmem
