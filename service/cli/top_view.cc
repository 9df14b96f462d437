#include "service/cli/top_view.h"

#include <absl/strings/str_split.h>
#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "aggregator/model/usage_parts.h"
#include "service/cli/colours.h"
#include "service/cli/table.h"
#include "service/cli/text.h"
#include "service/cli/views.h"

namespace rankmem::cli {
namespace {

constexpr size_t kTrendWidth = 16;
constexpr size_t kNarrowestBar = 10;
constexpr size_t kWidestBar = 80;
constexpr size_t kRanksWithoutLimit = 32;
constexpr size_t kLinesBesideRanks = 9;              // headings, legend and gaps
constexpr std::string_view kLetters = "PGOBCTIAD?";  // for the categories, without colour

// `count` cells in the category's colour: the nearest of the 216 that every terminal has.
std::string Cells(Category category, size_t count, const Canvas& canvas) {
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
    if (end > drawn) bar += Cells(category, end - std::exchange(drawn, end), canvas);
  }
  return bar;
}

// Each mark is the highest peak of its steps. Its height spans a twentieth of the peak at least,
// so that a few bytes make no mountain.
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

std::vector<std::string> Figures(const TopFrame& frame, bool all) {
  Table table({{"rank"},
               {"device", kLeft},
               {"step"},
               {"peak"},
               {"headroom"},
               {"trend", kLeft},
               {"", kLeft}});
  for (const auto& [step, peaks] : frame.ranks) {
    const std::optional<uint64_t> headroom = HeadroomOf(step);
    table.AddRow({std::to_string(step.rank()), all ? step.device() : "",
                  std::to_string(step.step()), Bytes(step.peak_bytes()),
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
  std::vector<std::string> rows = Figures(frame, /*all=*/true);
  if (Widest(rows) + 2 + kNarrowestBar > canvas.width) rows = Figures(frame, /*all=*/false);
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

void AddLegend(const TopFrame& frame, const Canvas& canvas, std::vector<std::string>& lines) {
  size_t column = canvas.width;
  for (const Category category : kCategories) {
    const auto has_it = [&](const TopFrame::Rank& rank) {
      return Breakdown(rank.latest.at_peak())[category] > 0;
    };
    const size_t width = 2 + NameOf(category).size();
    if (width > canvas.width || std::ranges::none_of(frame.ranks, has_it)) continue;
    const bool fits = column + 2 + width <= canvas.width;
    if (!fits) lines.emplace_back();
    lines.back() +=
        fmt::format("{}{} {}", fits ? "  " : "", Cells(category, 1, canvas), NameOf(category));
    column = fits ? column + 2 + width : width;
  }
}

std::vector<std::string> Findings(const v1::DiagnoseResponse& diagnosis) {
  std::vector<std::string> lines;
  for (const v1::Finding& problem : diagnosis.problems()) {
    const std::string place =
        problem.sites().empty() ? ""
                                : " at " + Place(problem.sites(0).file(), problem.sites(0).line());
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

}  // namespace

size_t RanksThatFit(const v1::DiagnoseResponse& diagnosis, const Canvas& canvas) {
  if (canvas.height == 0) return kRanksWithoutLimit;
  const size_t others = kLinesBesideRanks + std::min(Findings(diagnosis).size(), canvas.height / 3);
  return std::max(canvas.height, others + 1) - others;
}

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
    add("No rank has a recent step on such a device.");
  } else {
    AddRanks(frame, canvas, lines);
    if (const size_t others = run.world_size() - frame.ranks.size(); others > 0)
      add(fmt::format("and {}: less full, or without a recent step", Count(others, "more rank")));
  }
  add("");
  AddLegend(frame, canvas, lines);
  add("");
  std::ranges::for_each(Findings(frame.diagnosis), add);
  if (canvas.height > 0 && lines.size() >= canvas.height) lines.resize(canvas.height - 1);
  return lines;
}

}  // namespace rankmem::cli
