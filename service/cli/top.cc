#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <future>

#include "aggregator/model/status_macros.h"
#include "service/cli/output.h"
#include "service/cli/quantities.h"
#include "service/cli/text.h"
#include "service/cli/top_view.h"

namespace rankmem::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint64_t kRecentSteps = 96;
constexpr uint32_t kMaxRows = 32'768;
constexpr std::chrono::seconds kDiagnosisInterval{5};
constexpr std::chrono::milliseconds kKeyInterval{100};  // while an answer is awaited

// Without a name: the newest run that is live, or else the newest.
absl::StatusOr<v1::Run> FindRun(rpc::QueryClient& client, const Query& query) {
  RANKMEM_ASSIGN_OR_RETURN(const auto all, client.CallForAll(&Stub::ListRuns, {}));
  const auto found = std::ranges::find_if(all.runs(), [&](const v1::Run& run) {
    return query.run.empty() ? run.running_ranks() > 0 : run.name() == wire::ValidUtf8(query.run);
  });
  if (found != all.runs().end()) return *found;
  if (!query.run.empty())
    return absl::NotFoundError(
        fmt::format("there is no run '{}'; `rankmem runs` lists them", query.run));
  if (all.runs().empty())
    return absl::NotFoundError("there is no run yet; record one with `rankmem run`");
  return all.runs(0);
}

// An unfinished step has not reached its peak, so it counts only if it is all that there is, or the
// highest.
TopFrame::Rank Recent(const v1::ListStepsResponse& steps) {
  TopFrame::Rank rank;
  for (const v1::Step& step : steps.steps()) {
    if (!step.finished() && !step.has_failed_allocation() && !rank.peaks.empty() &&
        step.peak_bytes() <= rank.peaks.back())
      continue;
    rank.latest = step;
    rank.peaks.push_back(step.peak_bytes());
  }
  return rank;
}

absl::StatusOr<std::vector<TopFrame::Rank>> FullestRanks(rpc::QueryClient& client, Query query,
                                                         uint64_t first_step, size_t count) {
  auto request = RequestFor<v1::GetHeatMapRequest>(query);
  request.set_first_step(first_step);
  request.set_max_rows(kMaxRows);
  request.set_max_columns(1);
  RANKMEM_ASSIGN_OR_RETURN(const auto map, client.Call(&Stub::GetHeatMap, request));
  std::vector<v1::HeatMapCell> cells(map.cells().begin(), map.cells().end());
  std::ranges::stable_sort(cells, std::greater(), &v1::HeatMapCell::peak_bytes);
  cells.resize(std::min(cells.size(), count));

  std::vector<TopFrame::Rank> ranks;
  for (const v1::HeatMapCell& cell : cells) {
    query.rank = cell.rank();
    query.device = cell.device() == "unknown" ? "" : cell.device();
    auto recent = RequestFor<v1::ListStepsRequest>(query);
    recent.set_first_step(first_step);
    RANKMEM_ASSIGN_OR_RETURN(const auto steps, client.Call(&Stub::ListSteps, recent));
    if (!steps.steps().empty()) ranks.push_back(Recent(steps));
  }
  return ranks;
}

// False once another attempt has begun, or the run has ended or turned out to lack steps.
bool IsAbout(const v1::DiagnoseResponse& diagnosis, const v1::Run& run) {
  return diagnosis.run() == run.name() && diagnosis.attempt() == run.attempt() &&
         diagnosis.notices().has_missing_steps() == run.notices().has_missing_steps() &&
         diagnosis.notices().has_not_ended() == run.notices().has_not_ended();
}

class Top {
 public:
  Top(const Query& query, v1::Thresholds thresholds)
      : query_(query), client_(Connect(query.source)), thresholds_(std::move(thresholds)) {}

  absl::StatusOr<std::vector<std::string>> Look(const Canvas& canvas) {
    RANKMEM_ASSIGN_OR_RETURN(frame_.run, FindRun(client_, query_));
    Query query = query_;
    query.run = frame_.run.name();
    query.attempt = frame_.run.attempt();
    if (Clock::now() >= next_diagnosis_ || !IsAbout(frame_.diagnosis, frame_.run)) {
      auto request = RequestFor<v1::DiagnoseRequest>(query);
      *request.mutable_thresholds() = thresholds_;
      const Clock::time_point start = Clock::now();
      RANKMEM_ASSIGN_OR_RETURN(frame_.diagnosis, client_.Call(&Stub::Diagnose, request));
      next_diagnosis_ = start + kDiagnosisInterval + 10 * (Clock::now() - start);
    }
    const uint64_t steps = frame_.run.steps();
    RANKMEM_ASSIGN_OR_RETURN(frame_.ranks,
                             FullestRanks(client_, query, steps - std::min(steps, kRecentSteps),
                                          RanksThatFit(frame_.diagnosis, canvas)));
    return TopView(frame_, canvas);
  }

 private:
  Query query_;
  rpc::QueryClient client_;
  v1::Thresholds thresholds_;
  TopFrame frame_;
  Clock::time_point next_diagnosis_;
};

}  // namespace

absl::Status ShowTop(const Query& query, const TopOptions& options) {
  RANKMEM_ASSIGN_OR_RETURN(const v1::Thresholds thresholds, ThresholdsFrom({}));
  if (options.once || !OutputIsScreen()) {
    Canvas canvas = CanvasOfOutput();
    canvas.height = 0;
    RANKMEM_ASSIGN_OR_RETURN(const auto lines, Top(query, thresholds).Look(canvas));
    return Print(fmt::format("{}\n", fmt::join(lines, "\n")));
  }
  Screen screen;
  Top top(query, thresholds);
  const std::chrono::milliseconds interval(static_cast<int64_t>(options.interval_seconds * 1000));
  do {
    const Canvas canvas = CanvasOfOutput();
    auto look = std::async(std::launch::async, [&] { return top.Look(canvas); });
    while (look.wait_for(kKeyInterval) != std::future_status::ready) {
      if (!screen.Wait({})) screen.Exit();
    }
    auto lines = look.get();
    // A job may be about to start, and an aggregator to come back.
    if (absl::IsNotFound(lines.status()) || absl::IsUnavailable(lines.status()))
      lines = std::vector{Clip("Waiting: " + std::string(lines.status().message()), canvas.width)};
    RANKMEM_RETURN_IF_ERROR(lines.status());
    RANKMEM_RETURN_IF_ERROR(Screen::Show(*lines));
  } while (screen.Wait(interval));
  return absl::OkStatus();
}

}  // namespace rankmem::cli
