#include "aggregator/diagnose/savings/run_replay.h"

#include <fmt/format.h>

#include <algorithm>

#include "aggregator/diagnose/run_peak.h"
#include "aggregator/model/activities.h"
#include "aggregator/model/largest.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

constexpr uint64_t kLatestStepsSampled = 32;
constexpr int64_t kHighestStepsSampled = 8;

// An activity is traced when it first runs, so the traced steps have an example of a rare one.
std::vector<history::StepRecord> SampleForActivities(Evidence& evidence, const TimeSeries& series) {
  const history::StepFilter all{.rank = series.rank, .devices = {series.device, series.device}};
  std::vector<history::StepRecord> rows = evidence.HighestSteps(all, kHighestStepsSampled);
  const auto add = [&](uint64_t first, uint64_t last) {
    history::StepFilter filter = all;
    filter.first_step = first;
    filter.last_step = last;
    std::ranges::move(evidence.Steps(filter), std::back_inserter(rows));
  };
  add(0, kFirstSteadyStep - 1);
  const uint64_t first_recent = evidence.steps() - std::min(evidence.steps(), kLatestStepsSampled);
  for (const uint64_t step : evidence.TracedSteps()) {
    if (step >= kFirstSteadyStep && step < first_recent) add(step, step);
  }
  add(std::max(first_recent, kFirstSteadyStep), evidence.steps());
  return rows;
}

}  // namespace

RunReplay::RunReplay(Evidence& evidence, const TimeSeries& series, const WhatIf& recorded)
    : evidence_(evidence), series_(series), recorded_(recorded) {
  std::vector<Example> highest;
  for (const auto& [name, bytes] : ActivitiesOf(ActivityPeaksOf(evidence, series)))
    highest.push_back({.activity = static_cast<Activity>(highest.size()), .bytes = bytes});
  std::vector<uint64_t> sampled(highest.size());
  Example steady{.step = recorded.chunk().step, .bytes = recorded.TrainingPeak().bytes};
  examples_.push_back(steady);
  for (const history::StepRecord& row : SampleForActivities(evidence, series)) {
    const auto peaks = ActivitiesOf(row.summary.activity_peaks());
    for (size_t i = 0; i < peaks.size(); ++i) {
      if (peaks[i].second <= sampled[i]) continue;
      sampled[i] = peaks[i].second;
      highest[i].step = row.key.step;
    }
    const Example training{.step = row.key.step, .bytes = TrainingPeakOfStep(row.summary)};
    if (row.key.step < kFirstSteadyStep) {
      examples_.push_back(training);
    } else if (training.bytes > steady.bytes) {
      steady = training;
    }
  }
  examples_.push_back(steady);
  examples_.insert(examples_.end(), highest.begin(), highest.end());
  examples_ = Largest(std::move(examples_), &Example::bytes);
}

std::optional<uint64_t> RunReplay::FallOf(const Example& example, const StepChange& change) {
  if (!example.step) return std::nullopt;
  const auto [entry, is_new] = read_.try_emplace(*example.step);
  if (is_new) entry->second = evidence_.Chunks(series_.rank, *example.step);
  if (entry->second.empty()) return std::nullopt;
  const auto activity = static_cast<size_t>(example.activity);
  uint64_t before = 0;
  uint64_t after = 0;
  for (const Chunk& chunk : entry->second) {
    WhatIf step(chunk, evidence_.traits(), series_.device);
    before = std::max(before, step.Peaks()[activity].bytes);
    change(step);
    after = std::max(after, step.Peaks()[activity].bytes);
  }
  return before - std::min(before, after);
}

RunEffect RunReplay::Predict(const StepChange& change) {
  WhatIf usual = recorded_;
  change(usual);
  RunEffect effect{.before_bytes = examples_.front().bytes};
  for (const Example& example : examples_) {
    if (example.bytes <= effect.after_bytes) break;
    // A training step whose events are gone is taken to gain as much as the recorded one.
    const uint64_t fall =
        FallOf(example, change)
            .value_or(example.activity == Activity::kTraining ? usual.SavedBytes() : 0);
    const uint64_t after = example.bytes - std::min(example.bytes, fall);
    if (after > effect.after_bytes)
      effect = {effect.before_bytes, after, example.activity, example.step};
  }
  return effect;
}

void StateEffect(const RunEffect& effect, v1::Finding& saving) {
  saving.set_bytes(effect.before_bytes - effect.after_bytes);
  if (saving.bytes() >= saving.training_bytes() - saving.training_bytes() / 20) return;
  saving.set_limited_by(std::string(ActivitiesOf({})[static_cast<size_t>(effect.activity)].first));
  const std::string limit = effect.activity == Activity::kTraining && effect.step
                                ? fmt::format("step {}", *effect.step)
                                : std::string(WordFor(effect.activity));
  const std::string outcome =
      saving.bytes() == 0 ? "stay as it is" : "fall by only " + Bytes(saving.bytes());
  *saving.mutable_summary() += fmt::format(
      " The advice saves {} in a training step, but the run's peak would {}, because {} needs {}.",
      Bytes(saving.training_bytes()), outcome, limit, Bytes(effect.after_bytes));
}

}  // namespace rankmem::diagnose
