#include "service/metrics/watcher.h"

#include <algorithm>

#include "aggregator/diagnose/diagnose.h"
#include "aggregator/store/data_directory.h"

namespace rankmem::metrics {
namespace {

constexpr std::chrono::seconds kInterval{2};
constexpr int kRestPerWork = 19;

LiveBoard::Findings CountsOf(const v1::DiagnoseResponse& diagnosis) {
  LiveBoard::Findings counts;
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

Watcher::Watcher(std::filesystem::path data_directory, LiveBoard& board, v1::Thresholds thresholds)
    : data_directory_(std::move(data_directory)),
      board_(board),
      thresholds_(std::move(thresholds)),
      thread_(&Watcher::Run, this) {}

Watcher::~Watcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  news_.notify_one();
  thread_.join();
}

void Watcher::Run() {
  std::map<std::string, uint64_t> diagnosed;
  // The board changes before the store is committed, so what is noted there is read after a rest.
  for (auto revisions = board_.Revisions(); Rest(kInterval); revisions = board_.Revisions()) {
    for (const auto& [run, revision] : revisions) {
      if (diagnosed[run] == revision) continue;
      const auto start = std::chrono::steady_clock::now();
      Diagnose(run);
      if (!Rest(kRestPerWork * (std::chrono::steady_clock::now() - start))) return;
    }
    diagnosed = revisions;
  }
}

void Watcher::Diagnose(const std::string& run) {
  absl::StatusOr<store::Database> snapshot = store::OpenSnapshot(data_directory_);
  if (!snapshot.ok()) return;
  v1::DiagnoseRequest request;
  request.set_run(run);
  *request.mutable_thresholds() = thresholds_;
  if (const auto diagnosis = diagnose::Diagnose(*snapshot, request); diagnosis.ok())
    board_.NoteFindings(run, diagnosis->attempt(), CountsOf(*diagnosis));
}

bool Watcher::Rest(std::chrono::steady_clock::duration time) {
  std::unique_lock lock(mutex_);
  return !news_.wait_for(lock, time, [&] { return stopping_; });
}

}  // namespace rankmem::metrics
