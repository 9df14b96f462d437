#include "service/load/load.h"

#include <absl/random/random.h>
#include <absl/time/clock.h>
#include <fmt/format.h>

#include <algorithm>
#include <deque>
#include <ranges>

namespace rankmem::load {
namespace {

constexpr size_t kMaxJoining = 24;
constexpr int64_t kTickNs = 10'000'000;
constexpr uint32_t kRanksOnAHost = 8;

class Stage {
 public:
  Stage(const Load& load, std::span<const Part> parts) : load_(load) {
    absl::BitGen random;
    const std::string launch = fmt::format("replay/{}", absl::Uniform<uint64_t>(random));
    for (uint32_t rank = 0; rank < load.ranks; ++rank) {
      const Part& part = parts[rank % parts.size()];
      v1::Hello hello = part.hello;
      hello.set_run(load.run);
      hello.set_launch(launch);
      hello.set_stream_id(absl::Uniform<uint64_t>(random) | 1U);
      hello.set_rank(rank);
      hello.set_world_size(load.ranks);
      hello.set_host(fmt::format("replay-{}", rank / kRanksOnAHost));
      hello.set_clock_id(launch);
      hello.set_clock_offset_ns(0);
      players_.emplace_back(load.plan, part.script, std::move(hello),
                            static_cast<double>(rank) / load.ranks, queue_, outcome_.tally);
    }
  }

  Stage(const Stage&) = delete;
  Stage& operator=(const Stage&) = delete;

  // No call may outlive its player.
  ~Stage() {
    for (Player& player : players_) player.Cancel();
    queue_.Shutdown();
    void* tag = nullptr;
    for (bool ok = false; queue_.Next(&tag, &ok);) {
    }
  }

  absl::StatusOr<Outcome> Run(absl::FunctionRef<void(double)> progress) {
    const int64_t start_ns = absl::GetCurrentTimeNanos();
    for (int64_t now_ns = start_ns; !std::ranges::all_of(players_, &Player::done);
         now_ns = Pump(now_ns + kTickNs)) {
      outcome_.total_ns = now_ns - start_ns;
      if (outcome_.total_ns > load_.timeout_ns)
        return absl::DeadlineExceededError("the replay is not over within its --timeout");
      const size_t joined = std::ranges::count_if(players_, &Player::joined);
      progress(static_cast<double>(joined) / load_.ranks);
      if (joined < players_.size()) outcome_.joining_ns = outcome_.total_ns;
      const bool over =
          load_.duration_ns > 0 && outcome_.total_ns - outcome_.joining_ns >= load_.duration_ns;
      for (Player& player : players_ | std::views::take(joined + kMaxJoining)) {
        if (!player.failure().ok()) return player.failure();
        if (over) player.Stop(now_ns);
        player.Tick(now_ns);
      }
    }
    const auto failed =
        std::ranges::find_if(players_, [](const Player& player) { return !player.failure().ok(); });
    if (failed != players_.end()) return failed->failure();
    return outcome_;
  }

 private:
  // Hands out completions until the deadline, and returns the time.
  int64_t Pump(int64_t deadline_ns) {
    const auto deadline = absl::ToChronoTime(absl::FromUnixNanos(deadline_ns));
    void* tag = nullptr;
    bool ok = false;
    while (absl::GetCurrentTimeNanos() < deadline_ns &&
           queue_.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT)
      static_cast<Player*>(tag)->OnCompletion(ok, absl::GetCurrentTimeNanos());
    return absl::GetCurrentTimeNanos();
  }

  const Load& load_;
  Outcome outcome_;
  grpc::CompletionQueue queue_;
  std::deque<Player> players_;
};

}  // namespace

absl::StatusOr<Outcome> Play(const Load& load, std::span<const Part> parts,
                             absl::FunctionRef<void(double)> progress) {
  return Stage(load, parts).Run(progress);
}

}  // namespace rankmem::load
