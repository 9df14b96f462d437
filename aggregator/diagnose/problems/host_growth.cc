// This check finds growing host memory that is not in tensors, either in a rank's data loader
// workers or in the rank's own process.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <ranges>

#include "aggregator/diagnose/checks.h"
#include "aggregator/diagnose/epochs.h"
#include "aggregator/diagnose/growth.h"
#include "aggregator/model/words.h"

namespace rankmem::diagnose {
namespace {

// Host memory grows in bursts, and workers are idle during an epoch's last steps because they
// prefetch. Long pauses are therefore allowed.
constexpr double kMaxPauseShare = 0.5;
// A worker that copies the pages of a list finds more and more of them copied already.
constexpr double kMinLaterRate = 0.3;
constexpr uint64_t kFirstSteps = 32;

uint64_t MinReportedBytes(const Evidence& evidence, const TimeSeries& series) {
  const uint64_t workers_bytes =
      std::ranges::max(series.steady(), {}, &Point::workers_bytes).workers_bytes;
  return Significant(evidence.thresholds().host_growth(),
                     series.latest.host_usage().process_bytes() + workers_bytes);
}

// Returns the sample's measurements of the workers, with more of them from the epoch of the highest
// and from the first steps. Measuring large workers is slow, so only those steps may have one each.
std::vector<Level> LevelsOfWorkers(Evidence& evidence, const TimeSeries& series) {
  std::map<uint64_t, Level> by_survey;
  const auto note = [&](uint64_t survey, Level level) {
    Level& known = by_survey.try_emplace(survey, level).first->second;
    known.step = std::min(known.step, level.step);
    return level.value;
  };
  const auto figure = [&](const v1::Step& step) {
    return note(step.host_usage().surveys(), {step.step(), step.host_usage().workers_bytes()});
  };
  for (const Point& point : series.steady()) note(point.surveys, {point.step, point.workers_bytes});
  ReadLevels(evidence, series, kFirstSteadyStep, kFirstSteadyStep + kFirstSteps, figure);
  ReadRise(evidence, series, std::ranges::max(series.steady(), {}, &Point::workers_bytes).step,
           figure);
  const auto levels = std::views::values(by_survey);
  return {levels.begin(), levels.end()};
}

// After the first steps, one measurement may be so far from the next that steady growth looks like
// a leap. The trend of the first steps then counts, if a later measurement bears it out.
std::optional<Growth> GrowthOfGeneration(std::span<const Level> levels, GrowthRule rule) {
  if (const std::optional<Growth> growth = FindGrowth(levels, rule)) return growth;
  const auto later =
      std::ranges::upper_bound(levels, kFirstSteadyStep + kFirstSteps, {}, &Level::step);
  std::optional<Growth> growth = FindGrowth({levels.begin(), later}, rule);
  if (!growth || later == levels.end()) return std::nullopt;
  const Level& from = *(later - 1);
  const Level& to = *std::ranges::max_element(later, levels.end(), {}, &Level::value);
  const uint64_t more = to.value - std::min(to.value, from.value);
  const double expected = growth->per_step * static_cast<double>(to.step - from.step);
  growth->amount += more;
  return static_cast<double>(more) >= kMinLaterRate * expected ? growth : std::nullopt;
}

// Workers that are restarted for each epoch begin small again. This finds the trend in the
// generation of workers that shows it best, and the amount in the one that has got furthest.
std::optional<Growth> GrowthOfWorkers(Evidence& evidence, const TimeSeries& series) {
  const std::vector<Level> levels = LevelsOfWorkers(evidence, series);
  const GrowthRule rule{evidence.thresholds().growth_steps(), kMaxPauseShare, kMinLaterRate};
  const uint64_t highest_bytes = std::ranges::max(levels, {}, &Level::value).value;
  const uint64_t enough = MinReportedBytes(evidence, series);
  std::optional<Growth> best;
  uint64_t best_seen = enough / 4;
  for (auto first = levels.begin(), end = first; first != levels.end(); first = end) {
    ++end;
    while (end != levels.end() && first->value > 0 && end->value >= (end - 1)->value * 3 / 4) ++end;
    const std::optional<Growth> growth = GrowthOfGeneration({first, end}, rule);
    if (!growth || growth->amount < best_seen) continue;
    best = growth;
    best_seen = growth->amount;
    best->amount += highest_bytes - std::ranges::max_element(first, end, {}, &Level::value)->value;
  }
  return best && best->amount >= enough ? best : std::nullopt;
}

// Returns the line that iterates over a data loader. That line has a site because the loader
// allocates a tensor to draw its workers' seed.
std::vector<v1::Site> LoaderLines(const Evidence& evidence, uint64_t bytes) {
  for (SiteId site = 1; site < evidence.sites().size(); ++site) {
    if (evidence.traits()[site].in_loader)
      return {SiteOfLine(evidence.sites(), site, bytes, "workers")};
  }
  return {};
}

v1::Finding DescribeHostGrowth(const TimeSeries& series, const Growth& growth, const char* where) {
  v1::Finding finding = NewFinding("host_growth", series.rank, kCpu, growth.amount);
  finding.set_step(growth.first_step);
  finding.set_bytes_per_step(std::llround(growth.per_step));
  finding.set_summary(
      fmt::format("The host memory of rank {} has grown by {} per step since step {} or earlier. "
                  "The growth is {}.",
                  series.rank, Bytes(finding.bytes_per_step()), growth.first_step, where));
  return finding;
}

// A batch that the rank keeps is shared memory, which its worker may still have mapped.
bool KeepsBatches(const Findings& problems, uint32_t rank, const Growth& growth) {
  return std::ranges::any_of(problems.all(), [&](const v1::Finding& problem) {
    return problem.cause() == "kept_batches" && std::ranges::count(problem.ranks(), rank) > 0 &&
           2 * static_cast<double>(problem.bytes_per_step()) > growth.per_step;
  });
}

std::optional<v1::Finding> ExamineWorkers(Evidence& evidence, const TimeSeries& series,
                                          const Findings& earlier) {
  const std::optional<Growth> growth = GrowthOfWorkers(evidence, series);
  if (!growth || KeepsBatches(earlier, series.rank, *growth)) return std::nullopt;
  v1::Finding finding = DescribeHostGrowth(
      series, *growth, "in its data loader workers, or in other processes that it started");
  finding.set_cause("workers");
  SetSites(LoaderLines(evidence, growth->amount), finding);
  finding.set_advice(
      "Store the dataset's list of samples in a NumPy array or a tensor, because a forked worker "
      "copies every Python object that it reads. Limit the size of any cache in the dataset, "
      "because each worker fills its own.");
  return finding;
}

// malloc keeps the pages of freed tensors. If their sizes vary from step to step, the memory that
// it keeps grows for a long time, and looks like a leak.
bool HasVaryingPeaks(const TimeSeries& series) {
  const auto [least, most] = std::ranges::minmax(series.steady(), {}, &Point::peak_bytes);
  return most.peak_bytes - least.peak_bytes > Significant(0.05, least.peak_bytes);
}

void CheckProcess(const Evidence& evidence, const TimeSeries& series, Findings& problems) {
  const auto beside_tensors = [](const Point& point) {
    return point.anonymous_bytes - std::min(point.anonymous_bytes, point.end_bytes);
  };
  const std::optional<Growth> growth =
      FindGrowth(LevelsOf(series.steady(), beside_tensors),
                 {evidence.thresholds().growth_steps(), kMaxPauseShare});
  const uint64_t peaks = HasVaryingPeaks(series) ? 20 : 2;
  if (!growth ||
      growth->amount < 2 * MinReportedBytes(evidence, series) + peaks * series.peak_bytes ||
      problems.Has("leak", series.rank, kCpu))
    return;
  v1::Finding finding =
      DescribeHostGrowth(series, *growth, "in the rank's own process, and not in tensors");
  finding.set_cause("process");
  finding.set_advice(
      "Look for a list or cache of Python or NumPy objects that is never emptied. Python's "
      "tracemalloc or Memray can show the line that allocates them.");
  problems.Add(std::move(finding));
}

}  // namespace

void FindHostGrowth(Evidence& evidence, Findings& problems) {
  std::vector<Candidate> with_workers;
  for (const TimeSeries& series : evidence.all_series()) {
    if (!series.latest.has_host_usage() || series.steady().empty()) continue;
    const auto [least, most] = std::ranges::minmax(series.steady(), {}, &Point::workers_bytes);
    if (const uint64_t bytes = most.workers_bytes - least.workers_bytes;
        2 * bytes >= MinReportedBytes(evidence, series))
      with_workers.push_back({&series, bytes});
    CheckProcess(evidence, series, problems);
  }
  ExamineLargest(
      std::move(with_workers),
      [&](const TimeSeries& series) { return ExamineWorkers(evidence, series, problems); },
      problems);
}

}  // namespace rankmem::diagnose
