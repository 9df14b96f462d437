#include "aggregator/analysis/rank_analyzer.h"

#include "aggregator/analysis/summarize.h"
#include "aggregator/model/status_macros.h"

namespace rankmem {

RankAnalyzer::RankAnalyzer(RunTables& tables, v1::Step identity,
                           std::vector<std::string> library_paths)
    : tables_(tables),
      identity_(std::move(identity)),
      tracker_(RankSites(tables, std::move(library_paths))) {}

absl::Status RankAnalyzer::Apply(const v1::Batch& batch, ConnectionContext& connection,
                                 int64_t clock_offset_ns, Sink sink) {
  return repeats_.Apply(
      batch, connection, [&](Chunk& chunk) { return CloseChunk(chunk, clock_offset_ns, sink); },
      [&](const RepeatedStep& step) { return sink(step.Share(finished_, clock_offset_ns)); });
}

absl::Status RankAnalyzer::NoteDuplicate(const v1::Batch& batch, ConnectionContext& connection) {
  return repeats_.ReadPattern(batch, connection);
}

void RankAnalyzer::NoteMissingBatches() {
  repeats_.Flush().IgnoreError();  // The step is about to be marked as incomplete anyway.
  tracker_.NoteMissingBatches();
}

absl::Status RankAnalyzer::Preview(int64_t clock_offset_ns, Sink sink) const {
  if (!has_begun()) return absl::OkStatus();
  const AllocationTracker tracker = repeats_.CopyTracker();
  Chunk chunk = tracker.CopyOpenChunk();
  Categorizer categorizer = categorizer_;
  StepSummary step = step_;
  return Analyse(chunk, tracker.grouper().changes(), categorizer, step, clock_offset_ns, sink);
}

int64_t RankAnalyzer::ExpectedDurationNs() const {
  if (!repeats_.is_repeating()) return 0;
  const v1::Step& before = finished_.at(kCpu).step;
  return before.end_time_ns() - before.start_time_ns();
}

RankState RankAnalyzer::Save() {
  std::string pattern = repeats_.Save();
  return {tracker_.Save(), categorizer_.learned(), step_, chunks_, std::move(pattern)};
}

absl::Status RankAnalyzer::Restore(RankState state, std::span<const JournalEntry> journal) {
  tracker_.Restore(std::move(state.tracker));
  categorizer_ = Categorizer(std::move(state.learned));
  step_ = std::move(state.step);
  chunks_ = state.chunks;
  // The steps that end within the journal have been passed on by the earlier analyzer.
  RANKMEM_RETURN_IF_ERROR(repeats_.Restore(state.pattern, journal, [&](Chunk& chunk) {
    return CloseChunk(chunk, 0, [](const AnalysedStep&) { return absl::OkStatus(); });
  }));
  tracker_.ListMembersAfresh();  // That analyzer may have had other groups.
  return absl::OkStatus();
}

absl::Status RankAnalyzer::Analyse(Chunk& chunk, const MemberChanges& member_changes,
                                   Categorizer& categorizer, StepSummary& step,
                                   int64_t clock_offset_ns, Sink sink) const {
  categorizer.Categorize(tables_.traits(), chunk);
  const StepSummary latest = Summarize(chunk, tables_.traits(), identity_, clock_offset_ns);
  Extend(step, latest);
  return sink({chunk.step, !chunk.complete, clock_offset_ns, step, latest,
               OwnDetail{chunk, chunks_, member_changes}});
}

absl::Status RankAnalyzer::CloseChunk(Chunk& chunk, int64_t clock_offset_ns, Sink sink) {
  RANKMEM_RETURN_IF_ERROR(
      Analyse(chunk, tracker_.grouper().changes(), categorizer_, step_, clock_offset_ns, sink));
  ++chunks_;
  if (chunk.ends_step) {
    finished_ = std::exchange(step_, {});
    for (auto& [device, summary] : finished_) summary.parts = std::vector<PeakPart>();
    chunks_ = 0;
  }
  return absl::OkStatus();
}

}  // namespace rankmem
