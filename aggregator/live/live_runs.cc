#include "aggregator/live/live_runs.h"

#include <algorithm>

#include "aggregator/model/activities.h"

namespace rankmem {

bool LiveRuns::Run::Expired(int64_t now_ns) const {
  return now_ns - last_disconnect_ns > kLingerNs &&
         std::ranges::none_of(view.ranks, [](const auto& rank) { return rank.second.connected; });
}

LiveRuns::Run* LiveRuns::Find(const Attempt& attempt) {
  Run& run = runs_[attempt.run_name];
  if (attempt.number < run.view.attempt) return nullptr;
  if (attempt.number > run.view.attempt) {
    // The peaks so far are the run's, and stay. All else was the old attempt's.
    run.view.findings.reset();
    run.view.diagnosis_failing = false;
    run.view.ranks.erase(run.view.ranks.lower_bound(attempt.world_size), run.view.ranks.end());
    for (auto& [number, rank] : run.view.ranks) {
      rank = {.devices = std::move(rank.devices)};
      for (auto& [device, view] : rank.devices) view = {std::nullopt, 0, 0, view.run_peak_bytes};
    }
  }
  ++run.revision;
  run.view.attempt = attempt.number;
  run.view.world_size = attempt.world_size;
  return &run;
}

void LiveRuns::SetSimulated(const Attempt& attempt, bool simulated) {
  const MutexLock lock(mutex_);
  Run* run = Find(attempt);
  if (!run || run->view.simulated == simulated) return;
  run->view.simulated = simulated;
  run->view.ranks.clear();
  run->recent_peaks.clear();
}

void LiveRuns::SetConnected(const Attempt& attempt, uint32_t rank, bool connected, int64_t now_ns) {
  const MutexLock lock(mutex_);
  if (Run* run = Find(attempt)) {
    run->view.ranks[rank].connected = connected;
    if (!connected) run->last_disconnect_ns = now_ns;
  }
}

void LiveRuns::SetPlacement(const Attempt& attempt, uint32_t rank, const v1::Placement& placement) {
  const MutexLock lock(mutex_);
  if (Run* run = Find(attempt))
    run->view.ranks[rank].placement = std::make_shared<v1::Placement>(placement);
}

void LiveRuns::NoteBatch(const Attempt& attempt, uint32_t rank, uint64_t events,
                         uint64_t lost_events, int64_t lag_ns) {
  const MutexLock lock(mutex_);
  if (Run* run = Find(attempt)) {
    RankView& view = run->view.ranks[rank];
    view.events += events;
    view.lost_events = lost_events;
    view.lag_ns = lag_ns;
  }
}

void LiveRuns::NoteStep(const Attempt& attempt, uint32_t rank, const AnalysedStep& step,
                        bool is_preview, int64_t now_ns) {
  const MutexLock lock(mutex_);
  Run* run = Find(attempt);
  if (!run) return;
  for (const auto& [device, summary] : step.latest) {
    const uint64_t peak_bytes = summary.step.peak_bytes();
    DeviceView& view = run->view.ranks[rank].devices[device];
    if (!is_preview) view.last_step = step.finished() ? step.summary.at(device).step : summary.step;
    view.live_bytes = summary.step.end_bytes();
    view.run_peak_bytes = std::max(view.run_peak_bytes, peak_bytes);
    // A step that has not ended may not have reached its peaks. Merging skips the fields that are
    // 0.
    const v1::ActivityBytes& activities = step.summary.at(device).step.activity_peaks();
    if (step.finished()) {
      view.activity_peaks.MergeFrom(activities);
    } else {
      KeepHighest(activities, view.activity_peaks);
    }

    std::deque<Peak>& peaks = run->recent_peaks[{rank, device}];
    while (!peaks.empty() && peaks.back().bytes <= peak_bytes) peaks.pop_back();
    while (!peaks.empty() && now_ns - peaks.front().time_ns > kRecentNs) peaks.pop_front();
    peaks.push_back({now_ns, peak_bytes});
  }
}

void LiveRuns::NoteOldPeak(const Attempt& attempt, uint32_t rank, Device device, uint64_t bytes) {
  const MutexLock lock(mutex_);
  if (Run* run = Find(attempt)) {
    uint64_t& peak_bytes = run->view.ranks[rank].devices[device].run_peak_bytes;
    peak_bytes = std::max(peak_bytes, bytes);
  }
}

void LiveRuns::NoteFindings(const std::string& run, uint32_t attempt, Findings findings) {
  const MutexLock lock(mutex_);
  const auto found = runs_.find(run);
  if (found == runs_.end() || found->second.view.attempt != attempt) return;
  found->second.view.findings = std::move(findings);
  found->second.view.diagnosis_failing = false;
}

void LiveRuns::NoteFailedDiagnosis(const std::string& run) {
  const MutexLock lock(mutex_);
  const auto found = runs_.find(run);
  if (found == runs_.end()) return;
  found->second.view.findings.reset();
  found->second.view.diagnosis_failing = true;
}

std::map<std::string, uint64_t> LiveRuns::Revisions() const {
  const MutexLock lock(mutex_);
  std::map<std::string, uint64_t> revisions;
  for (const auto& [name, run] : runs_) revisions[name] = run.revision;
  return revisions;
}

void LiveRuns::Prune(int64_t now_ns) {
  const MutexLock lock(mutex_);
  std::erase_if(runs_, [&](const auto& run) { return run.second.Expired(now_ns); });
}

void LiveRuns::Forget(const std::string& run) {
  const MutexLock lock(mutex_);
  runs_.erase(run);
}

std::map<std::string, LiveRuns::RunView> LiveRuns::Read(int64_t now_ns) const {
  const MutexLock lock(mutex_);
  std::map<std::string, RunView> views;
  for (const auto& [name, run] : runs_) {
    if (run.Expired(now_ns)) continue;
    for (auto& [number, rank] : (views[name] = run.view).ranks) {
      for (auto& [device, view] : rank.devices) {
        view.recent_peak_bytes = view.live_bytes;
        const auto peaks = run.recent_peaks.find({number, device});
        if (peaks == run.recent_peaks.end()) continue;
        const auto recent = std::ranges::find_if(
            peaks->second, [&](const Peak& peak) { return now_ns - peak.time_ns <= kRecentNs; });
        if (recent != peaks->second.end()) view.recent_peak_bytes = recent->bytes;
      }
    }
  }
  return views;
}

}  // namespace rankmem
