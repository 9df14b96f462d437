#include "service/load/load.h"

#include <absl/random/random.h>
#include <absl/time/clock.h>
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <ranges>

namespace rankmem::load {
namespace {

constexpr size_t kMaxWarmingUp = 24;
constexpr int64_t kTickNs = 10'000'000;
constexpr uint32_t kRanksOnAHost = 8;

class LoadGenerator {
 public:
  LoadGenerator(const LoadOptions& options, std::span<const RecordedRank> recorded)
      : options_(options) {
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
      ranks_.emplace_back(options.plan, original.batches, std::move(hello),
                          static_cast<double>(rank) / options.ranks, queue_, result_.totals);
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
    const int64_t start_ns = absl::GetCurrentTimeNanos();
    for (int64_t now_ns = start_ns; !std::ranges::all_of(ranks_, &ReplayedRank::done);
         now_ns = HandleCompletions(now_ns + kTickNs)) {
      result_.total_ns = now_ns - start_ns;
      if (result_.total_ns > options_.timeout_ns)
        return absl::DeadlineExceededError("the replay did not finish in time; raise --timeout");
      const size_t warmed_up = std::ranges::count_if(ranks_, &ReplayedRank::warmed_up);
      progress(static_cast<double>(warmed_up) / options_.ranks);
      if (warmed_up < ranks_.size()) result_.warm_up_ns = result_.total_ns;
      const bool over =
          options_.duration_ns > 0 && result_.total_ns - result_.warm_up_ns >= options_.duration_ns;
      for (ReplayedRank& rank : ranks_ | std::views::take(warmed_up + kMaxWarmingUp)) {
        if (!rank.failure().ok()) return rank.failure();
        if (over) rank.Stop(now_ns);
        rank.Tick(now_ns);
      }
    }
    const auto failed =
        std::ranges::find_if(ranks_, [](const ReplayedRank& rank) { return !rank.failure().ok(); });
    if (failed != ranks_.end()) return failed->failure();
    return result_;
  }

 private:
  // Hands out completions until the deadline, and returns the time.
  int64_t HandleCompletions(int64_t deadline_ns) {
    const auto deadline = absl::ToChronoTime(absl::FromUnixNanos(deadline_ns));
    void* tag = nullptr;
    bool ok = false;
    while (absl::GetCurrentTimeNanos() < deadline_ns &&
           queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT)
      static_cast<ReplayedRank*>(tag)->OnCompletion(ok, absl::GetCurrentTimeNanos());
    return absl::GetCurrentTimeNanos();
  }

  const LoadOptions& options_;
  LoadResult result_;
  grpc::CompletionQueue queue_;
  std::deque<ReplayedRank> ranks_;
};

}  // namespace

absl::StatusOr<LoadResult> GenerateLoad(const LoadOptions& options,
                                        std::span<const RecordedRank> recorded,
                                        absl::FunctionRef<void(double)> progress) {
  return LoadGenerator(options, recorded).Run(progress);
}

}  // namespace rankmem::load
