#include "service/load/load.h"

#include <absl/random/random.h>
#include <absl/time/clock.h>
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <utility>
#include <vector>

namespace rankmem::load {
namespace {

constexpr int64_t kTickNs = 10'000'000;
constexpr uint32_t kRanksOnAHost = 8;
// The relays of a job do not start at the same instant, and so do not flush in unison.
constexpr int64_t kStartIntervalNs = 250'000;

using Progress = ReplayedRank::Progress;

class LoadGenerator {
 public:
  LoadGenerator(const LoadOptions& options, std::span<const RecordedRank> recorded)
      : options_(options), progress_(options.ranks) {
    absl::BitGen random;
    const std::string launch = fmt::format("replay/{}", absl::Uniform<uint64_t>(random));
    for (uint32_t rank = 0; rank < options.ranks; ++rank) {
      const RecordedRank& original = recorded[rank % recorded.size()];
      v1::Hello hello = original.hello;
      hello.set_run(options.run);
      hello.set_launch(launch);
      hello.set_stream_id(absl::Uniform<uint64_t>(random) | 1U);
      hello.set_rank(rank);
      hello.set_world_size(options.ranks);
      hello.set_host(fmt::format("replay-{}", rank / kRanksOnAHost));
      hello.set_clock_id(launch);
      hello.set_clock_offset_ns(0);
      ranks_.emplace_back(options.plan, original.script, std::move(hello),
                          start_ns_ + rank * kStartIntervalNs, queue_, result_.totals);
    }
  }

  LoadGenerator(const LoadGenerator&) = delete;
  LoadGenerator& operator=(const LoadGenerator&) = delete;

  // No call may outlive its rank.
  ~LoadGenerator() {
    for (ReplayedRank& rank : ranks_) rank.Cancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  absl::StatusOr<LoadResult> Run(absl::FunctionRef<void(double)> progress) {
    for (int64_t now_ns = start_ns_;; now_ns = HandleCompletions(now_ns + kTickNs)) {
      result_.total_ns = now_ns - start_ns_;
      progress(NoteWarmUp());
      const bool over =
          options_.duration_ns > 0 && result_.total_ns - result_.warm_up_ns >= options_.duration_ns;
      if (over && !std::exchange(stopping_, true)) {
        for (ReplayedRank& rank : ranks_) rank.Stop(now_ns);
      }
      for (uint32_t rank = 0; rank < options_.ranks; ++rank) {
        if (progress_[rank].due_ns > now_ns) continue;
        ranks_[rank].Tick(now_ns);
        NoteProgress(ranks_[rank]);
      }
      if (!failure_.ok()) return failure_;
      if (std::ranges::all_of(progress_, &Progress::done)) return result_;
      if (result_.total_ns > options_.timeout_ns)
        return absl::DeadlineExceededError("the replay did not finish in time; raise --timeout");
    }
  }

 private:
  void NoteProgress(const ReplayedRank& rank) {
    progress_[rank.number()] = rank.progress();
    failure_.Update(rank.failure());
  }

  // Returns the fraction of the ranks that has warmed up.
  double NoteWarmUp() {
    if (!result_.catch_up_ns && std::ranges::all_of(progress_, &Progress::caught_up)) {
      result_.catch_up_ns = result_.total_ns;
      result_.totals.longest_lag_ns = 0;
    }
    if (warmed_up_ < ranks_.size()) {
      warmed_up_ = std::ranges::count_if(progress_, &Progress::warmed_up);
      result_.warm_up_ns = result_.total_ns;
    }
    return static_cast<double>(warmed_up_) / options_.ranks;
  }

  // Hands out completions until the deadline, and returns the time.
  int64_t HandleCompletions(int64_t deadline_ns) {
    const auto deadline = absl::ToChronoTime(absl::FromUnixNanos(deadline_ns));
    void* tag = nullptr;
    bool ok = false;
    while (absl::GetCurrentTimeNanos() < deadline_ns &&
           queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT) {
      auto& operation = *static_cast<ReplayedRank::Operation*>(tag);
      operation.Complete(ok, absl::GetCurrentTimeNanos());
      NoteProgress(operation.rank);
    }
    return absl::GetCurrentTimeNanos();
  }

  const LoadOptions& options_;
  const int64_t start_ns_ = absl::GetCurrentTimeNanos() / 1000 * 1000;
  LoadResult result_;
  size_t warmed_up_ = 0;
  grpc::CompletionQueue queue_;
  std::deque<ReplayedRank> ranks_;
  // Each tick looks at all ranks, which is much quicker in this copy than in the ranks themselves.
  std::vector<Progress> progress_;
  bool stopping_ = false;
  absl::Status failure_;
};

}  // namespace

absl::StatusOr<LoadResult> GenerateLoad(const LoadOptions& options,
                                        std::span<const RecordedRank> recorded,
                                        absl::FunctionRef<void(double)> progress) {
  return LoadGenerator(options, recorded).Run(progress);
}

}  // namespace rankmem::load
