// `rankmem top` shows the ranks of a live run and its findings, and redraws them as the run goes
// on. Its queries run on a second thread, so that keys work while an aggregator is slow to answer.

#include <absl/strings/str_split.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <future>

#include "aggregator/model/largest.h"
#include "aggregator/model/peer_groups.h"
#include "aggregator/model/status_macros.h"
#include "aggregator/model/usage_parts.h"
#include "aggregator/query/outliers.h"
#include "service/cli/commands/query.h"
#include "service/cli/render/colours.h"
#include "service/cli/render/legend.h"
#include "service/cli/render/output.h"
#include "service/cli/render/screen.h"
#include "service/cli/render/text.h"
#include "service/cli/render/views.h"

namespace rankmem::cli {
namespace {

using Clock = std::chrono::steady_clock;

struct TopFlags : Query {
  bool once = false;
  double interval_seconds = 1;
};

constexpr uint64_t kRecentSteps = 96;
constexpr uint32_t kMaxRows = 32'768;
constexpr std::chrono::seconds kDiagnosisInterval{5};
constexpr std::chrono::milliseconds kKeyInterval{100};  // while an answer is awaited

constexpr size_t kTrendWidth = 16;
constexpr size_t kNarrowestBar = 10;
constexpr size_t kWidestBar = 80;
constexpr size_t kRanksWithoutLimit = 32;
constexpr size_t kLinesBesideRanks = 11;             // headings, legend and gaps
constexpr std::string_view kLetters = "PGOBCTIAD?";  // for the categories, without colour

// What is known of a run at one moment.
struct TopFrame {
  struct Rank {
    v1::Step latest;
    std::vector<uint64_t> peaks;  // of its recent steps, oldest first
    // These two are for a job that has several peer groups.
    std::string peer_group{};
    uint64_t over_peers_bytes = 0;
  };

  v1::Run run;
  std::vector<Rank> ranks;  // the highest peak first
  v1::DiagnoseResponse diagnosis;
};

// Returns `count` cells in the category's colour: the nearest of the 216 that every terminal has.
std::string ColouredCells(Category category, size_t count, const Canvas& canvas) {
  const auto index = static_cast<size_t>(category);
  if (!canvas.colour) return std::string().append(count, kLetters[index]);
  uint32_t code = 0;
  for (const uint32_t shift : {16U, 8U, 0U}) {
    const uint32_t level = kCategoryColours[index] >> shift & 0xffU;
    code = code * 6 + (level < 48 ? 0 : (std::max(level, 75U) - 35) / 40);
  }
  return fmt::format("\x1b[38;5;{}m{:█<{}}\x1b[0m", 16 + code, "", count);
}

// Rounds where each category ends, so that the whole bar is as long as its peak deserves.
std::string Bar(const v1::Step& step, uint64_t full_bytes, size_t width, const Canvas& canvas) {
  const Breakdown bytes(step.at_peak());
  std::string bar;
  size_t drawn = 0;
  uint64_t sum = 0;
  for (const Category category : kCategories) {
    sum += bytes[category];
    const size_t end = (sum * width + full_bytes / 2) / std::max<uint64_t>(full_bytes, 1);
    if (end > drawn) bar += ColouredCells(category, end - std::exchange(drawn, end), canvas);
  }
  return bar;
}

// Each mark is the highest peak of its steps. Its height spans a twentieth of the peak at least,
// so that a change of a few bytes does not look large.
std::string Trend(const std::vector<uint64_t>& peaks) {
  constexpr std::array kMarks = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  std::vector<uint64_t> highest(std::min(peaks.size(), kTrendWidth));
  for (size_t i = 0; i < peaks.size(); ++i) {
    uint64_t& mark = highest[i * highest.size() / peaks.size()];
    mark = std::max(mark, peaks[i]);
  }
  const auto [least, most] = std::ranges::minmax(highest);
  const uint64_t span = std::max({most - least, most / 20, uint64_t{1}});
  std::string trend;
  for (const uint64_t bytes : highest)
    trend += kMarks[(bytes - least) * (kMarks.size() - 1) / span];
  return trend;
}

std::vector<std::string> RankRows(const TopFrame& frame, bool all) {
  Table table({{"rank"},
               {"peers", kLeft},
               {"device", kLeft},
               {"step"},
               {"peak"},
               {"over peers"},
               {"headroom"},
               {"trend", kLeft},
               {"", kLeft}});
  for (const auto& [step, peaks, peer_group, over_peers_bytes] : frame.ranks) {
    const std::optional<uint64_t> headroom = HeadroomOf(step);
    table.AddRow({std::to_string(step.rank()), peer_group, all ? step.device() : "",
                  std::to_string(step.step()), Bytes(step.peak_bytes()),
                  over_peers_bytes > 0 ? "+" + Bytes(over_peers_bytes) : "",
                  all && headroom ? Bytes(*headroom) : "", all ? Trend(peaks) : "",
                  all ? Remarks(step) : ""});
  }
  return absl::StrSplit(table.ToString(), '\n', absl::SkipEmpty());
}

size_t Widest(const std::vector<std::string>& lines) {
  size_t widest = 0;
  for (const std::string& line : lines) widest = std::max(widest, WidthOf(line));
  return widest;
}

void AddRanks(const TopFrame& frame, const Canvas& canvas, std::vector<std::string>& lines) {
  std::vector<std::string> rows = RankRows(frame, /*all=*/true);
  if (Widest(rows) + 2 + kNarrowestBar > canvas.width) rows = RankRows(frame, /*all=*/false);
  const size_t left = Widest(rows) + 2;
  const size_t bar_width = std::min(canvas.width - std::min(canvas.width, left), kWidestBar);
  uint64_t full_bytes = 0;
  for (const TopFrame::Rank& rank : frame.ranks)
    full_bytes = std::max(full_bytes, rank.latest.peak_bytes());
  lines.push_back(Clip(rows[0], canvas.width));
  for (size_t i = 1; i < rows.size(); ++i) {
    const std::string bar = Bar(frame.ranks[i - 1].latest, full_bytes, bar_width, canvas);
    lines.push_back(bar.empty() ? Clip(rows[i], canvas.width)
                                : fmt::format("{:<{}}{}", rows[i], left, bar));
  }
}

// Adds the colour of each category that the bars show, and then the explanations.
void AddLegend(const TopFrame& frame, const Canvas& canvas, std::vector<std::string>& lines) {
  std::vector<std::string> explanations;
  size_t column = canvas.width;
  for (const Category category : kCategories) {
    const auto has_it = [&](const TopFrame::Rank& rank) {
      return Breakdown(rank.latest.at_peak())[category] > 0;
    };
    const size_t width = 2 + NameOf(category).size();
    if (width > canvas.width || std::ranges::none_of(frame.ranks, has_it)) continue;
    const bool fits = column + 2 + width <= canvas.width;
    if (!fits) lines.emplace_back();
    lines.back() += fmt::format("{}{} {}", fits ? "  " : "", ColouredCells(category, 1, canvas),
                                NameOf(category));
    column = fits ? column + 2 + width : width;
    if (const std::string explanation = ExplanationOf(category); !explanation.empty())
      explanations.push_back(Clip(explanation, canvas.width));
  }
  lines.insert(lines.end(), explanations.begin(), explanations.end());
}

std::string PlaceOf(const v1::Site& site) {
  const std::string library = LibraryLine(site.library_frame().file(), site.library_frame().line());
  return SourceLine(site.file(), site.line()) + (library.empty() ? "" : " (" + library + ")");
}

std::vector<std::string> FindingLines(const v1::DiagnoseResponse& diagnosis) {
  std::vector<std::string> lines;
  for (const v1::Finding& problem : diagnosis.problems()) {
    const std::string place = problem.sites().empty() ? "" : " at " + PlaceOf(problem.sites(0));
    lines.push_back("Problem: " + Headline(problem) + place);
    lines.push_back("  " + problem.advice());
  }
  if (lines.empty()) lines.push_back(fmt::format("{}.", NoProblemView(diagnosis.notices())));
  for (const notices::Notice& notice : notices::List(diagnosis.notices()))
    lines.push_back(notice.text);
  for (const v1::Finding& saving : diagnosis.savings())
    lines.push_back("Saving: " + Headline(saving));
  return lines;
}

size_t RanksThatFit(const v1::DiagnoseResponse& diagnosis, const Canvas& canvas) {
  if (canvas.height == 0) return kRanksWithoutLimit;
  const size_t others =
      kLinesBesideRanks + std::min(FindingLines(diagnosis).size(), canvas.height / 3);
  return std::max(canvas.height, others + 1) - others;
}

// No line is wider than the canvas, and the canvas's last row stays free.
std::vector<std::string> TopView(const TopFrame& frame, const Canvas& canvas) {
  const v1::Run& run = frame.run;
  std::vector<std::string> lines;
  const auto add = [&](const std::string& text) { lines.push_back(Clip(text, canvas.width)); };
  add(fmt::format("{}: {}, {} of {} running, highest peak {}{}",
                  notices::WithLabels("Run '" + run.name() + "'", run.notices()),
                  Count(run.steps(), "step"), run.running_ranks(), Count(run.world_size(), "rank"),
                  Bytes(run.peak_bytes()),
                  run.lost_events() == 0 ? "" : ", " + Count(run.lost_events(), "lost event")));
  add("");
  if (frame.ranks.empty()) {
    add("No rank has a recent step on the chosen device.");
  } else {
    AddRanks(frame, canvas, lines);
    if (const size_t others = run.world_size() - frame.ranks.size(); others > 0)
      add(fmt::format("and {} with a lower peak or no recent step", Count(others, "more rank")));
  }
  add("");
  AddLegend(frame, canvas, lines);
  add("");
  std::ranges::for_each(FindingLines(frame.diagnosis), add);
  if (canvas.height > 0 && lines.size() >= canvas.height) lines.resize(canvas.height - 1);
  return lines;
}

// If `query` names no run, returns the newest live one, or else the newest.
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
TopFrame::Rank RecentPeaks(const v1::ListStepsResponse& steps) {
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

absl::StatusOr<std::vector<TopFrame::Rank>> RanksWithHighestPeaks(rpc::QueryClient& client,
                                                                  Query query, uint64_t first_step,
                                                                  size_t count) {
  auto request = RequestFor<v1::GetHeatMapRequest>(query);
  request.set_first_step(first_step);
  request.set_max_rows(kMaxRows);
  request.set_max_columns(1);
  RANKMEM_ASSIGN_OR_RETURN(const auto map, client.Call(&Stub::GetHeatMap, request));
  const auto by_peak = &v1::HeatMapCell::peak_bytes;
  auto cells = TakeTurns(Largest(std::vector(map.cells().begin(), map.cells().end()), by_peak),
                         [](const v1::HeatMapCell& cell) { return cell.peer_group(); });
  cells.resize(std::min(cells.size(), count));

  std::vector<TopFrame::Rank> ranks;
  for (const v1::HeatMapCell& cell : Largest(std::move(cells), by_peak)) {
    query.rank = cell.rank();
    query.device = DeviceFilter(cell.device());
    auto recent = RequestFor<v1::ListStepsRequest>(query);
    recent.set_first_step(first_step);
    RANKMEM_ASSIGN_OR_RETURN(const auto steps, client.Call(&Stub::ListSteps, recent));
    if (steps.steps().empty()) continue;
    TopFrame::Rank& rank = ranks.emplace_back(RecentPeaks(steps));
    rank.peer_group = cell.peer_group();
    if (cell.has_peer_median_bytes() &&
        cell.peak_bytes() >= cell.peer_median_bytes() + kMinExcessBytes)
      rank.over_peers_bytes = cell.peak_bytes() - cell.peer_median_bytes();
  }
  return ranks;
}

// Returns false once another attempt has begun, or the run has ended or turned out to lack steps.
bool IsUpToDate(const v1::DiagnoseResponse& diagnosis, const v1::Run& run) {
  return diagnosis.run() == run.name() && diagnosis.attempt() == run.attempt() &&
         diagnosis.notices().has_missing_steps() == run.notices().has_missing_steps() &&
         diagnosis.notices().has_not_ended() == run.notices().has_not_ended();
}

class TopDisplay {
 public:
  explicit TopDisplay(const Query& query) : query_(query), client_(Connect(query.source)) {}

  absl::StatusOr<std::vector<std::string>> Refresh(const Canvas& canvas) {
    RANKMEM_ASSIGN_OR_RETURN(frame_.run, FindRun(client_, query_));
    Query query = query_;
    query.run = frame_.run.name();
    query.attempt = frame_.run.attempt();
    if (Clock::now() >= next_diagnosis_ || !IsUpToDate(frame_.diagnosis, frame_.run)) {
      const Clock::time_point start = Clock::now();
      RANKMEM_ASSIGN_OR_RETURN(frame_.diagnosis, GetDiagnosis(client_, query));
      next_diagnosis_ = start + kDiagnosisInterval + 10 * (Clock::now() - start);
    }
    const uint64_t steps = frame_.run.steps();
    RANKMEM_ASSIGN_OR_RETURN(
        frame_.ranks, RanksWithHighestPeaks(client_, query, steps - std::min(steps, kRecentSteps),
                                            RanksThatFit(frame_.diagnosis, canvas)));
    return TopView(frame_, canvas);
  }

 private:
  Query query_;
  rpc::QueryClient client_;
  TopFrame frame_;
  Clock::time_point next_diagnosis_;
};

absl::Status ShowTop(const TopFlags& flags) {
  RANKMEM_RETURN_IF_ERROR(ThresholdsFrom({}).status());  // before waiting for a run
  if (flags.once || !OutputIsScreen()) {
    Canvas canvas = CanvasOfOutput();
    canvas.height = 0;
    RANKMEM_ASSIGN_OR_RETURN(const auto lines, TopDisplay(flags).Refresh(canvas));
    return Print(fmt::format("{}\n", fmt::join(lines, "\n")));
  }
  Screen screen;
  TopDisplay top(flags);
  const std::chrono::milliseconds interval(static_cast<int64_t>(flags.interval_seconds * 1000));
  do {
    const Canvas canvas = CanvasOfOutput();
    auto refresh = std::async(std::launch::async, [&] { return top.Refresh(canvas); });
    while (refresh.wait_for(kKeyInterval) != std::future_status::ready) {
      if (!screen.Wait({})) screen.Exit();
    }
    auto lines = refresh.get();
    // A job may be about to start, and an aggregator to come back.
    if (absl::IsNotFound(lines.status()) || absl::IsUnavailable(lines.status()))
      lines = std::vector{Clip("Waiting: " + std::string(lines.status().message()), canvas.width)};
    RANKMEM_RETURN_IF_ERROR(lines.status());
    RANKMEM_RETURN_IF_ERROR(Screen::Show(*lines));
  } while (screen.Wait(interval));
  return absl::OkStatus();
}

}  // namespace

void AddTopCommand(CommandLine& line) {
  auto [command, flags] =
      line.Add("top", "Watch the memory of a running job in the terminal.", ShowTop);
  AddQueryFlags(command, flags, {kDevice});
  AddText(
      command, "RUN", "", flags.run,
      "The name of the run (default: the newest run that is still running, or else the newest).");
  command
      .add_option("--interval", flags.interval_seconds,
                  fmt::format("Wait this many seconds between screen updates (default {}).",
                              flags.interval_seconds))
      ->type_name("SECONDS")
      ->check(CLI::Range(0.1, 3600.0).description(""));
  command.add_flag(
      "--once", flags.once,
      "Print the screen once and exit. This is the default when the output is not a terminal.");
  SetDetails(command,
             "The ranks with the highest peaks come first. In a job with several peer groups, such "
             "as the stages of a pipeline, each group has its share of the rows, and a rank's "
             "highest recent peak is compared with those of its peers. Headroom is how much more a "
             "rank could "
             "allocate, and the trend shows its recent peaks. Press q to quit. Set NO_COLOR=1 to "
             "draw the bars with letters instead of colours.",
             {"rankmem top", "rankmem top demo --interval 5"});
}

}  // namespace rankmem::cli
