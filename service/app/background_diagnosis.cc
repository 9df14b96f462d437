#include "service/app/background_diagnosis.h"

#include <absl/time/clock.h>

#include <algorithm>

#include "aggregator/diagnose/diagnose.h"

namespace rankmem::app {
namespace {

constexpr absl::Duration kInterval = absl::Seconds(2);
constexpr int kRestPerWork = 19;

LiveRuns::Findings CountsOf(const v1::DiagnoseResponse& diagnosis) {
  LiveRuns::Findings counts;
  for (const std::string_view kind : diagnose::kProblemKinds) counts.problems[std::string(kind)];
  for (const std::string_view kind : diagnose::kSavingKinds) counts.savings[std::string(kind)];
  for (const v1::Finding& problem : diagnosis.problems()) {
    ++counts.problems[problem.kind()];
    if (problem.has_steps_left())
      counts.steps_left = std::min(counts.steps_left.value_or(UINT64_MAX), problem.steps_left());
  }
  for (const v1::Finding& saving : diagnosis.savings()) {
    ++counts.savings[saving.kind()];
    counts.saving_bytes.try_emplace(saving.kind(), saving.bytes());
  }
  return counts;
}

}  // namespace

BackgroundDiagnosis::BackgroundDiagnosis(const history::History& history, LiveRuns& live,
                                         v1::Thresholds thresholds)
    : history_(history),
      live_(live),
      thresholds_(std::move(thresholds)),
      thread_(&BackgroundDiagnosis::Run, this) {}

BackgroundDiagnosis::~BackgroundDiagnosis() {
  stopping_.Notify();
  thread_.join();
}

void BackgroundDiagnosis::Run() {
  const auto rest = [&](absl::Duration time) {
    return !stopping_.WaitForNotificationWithTimeout(time);
  };
  std::map<std::string, uint64_t> diagnosed;
  // LiveRuns learns of a step before the history has committed it. A run is therefore diagnosed
  // only some time after its revision has been read.
  for (auto revisions = live_.Revisions(); rest(kInterval); revisions = live_.Revisions()) {
    for (const auto& [run, revision] : revisions) {
      if (diagnosed[run] == revision) continue;
      const auto start = std::chrono::steady_clock::now();
      Diagnose(run);
      if (!rest(kRestPerWork * absl::FromChrono(std::chrono::steady_clock::now() - start))) return;
    }
    diagnosed = revisions;
  }
}

void BackgroundDiagnosis::Diagnose(const std::string& run) {
  const auto reader = history_.OpenReader();
  if (!reader.ok()) return;
  v1::DiagnoseRequest request;
  request.set_run(run);
  *request.mutable_thresholds() = thresholds_;
  if (const auto diagnosis = diagnose::Diagnose(**reader, request); diagnosis.ok())
    live_.NoteFindings(run, diagnosis->attempt(), CountsOf(*diagnosis));
}

}  // namespace rankmem::app
